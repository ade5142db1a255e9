//! Rows that were saved by partition go back into the order of the input.
