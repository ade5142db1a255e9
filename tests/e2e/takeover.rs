//! A run that has lost its lease, or its storage, changes nothing.
