//! The nn.
