//! The real program, confined as it is for a microVM, with these tests in the place of the guest.

mod guest;
mod hostile;
mod mounted;
mod saved;
