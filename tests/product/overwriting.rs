//! No output destroys a user's file.
