//! What the shipped plans balance by default.
