//! Inputs with huge pages, footers or results fit their budget, or are refused.
