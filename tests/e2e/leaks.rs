//! Nothing of the validation and test sets reaches training.
