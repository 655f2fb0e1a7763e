//! What reading and loading allocate. The counts are the whole process's, as a load has a second
//! thread, so these tests are a binary of their own and take turns.

mod damage;
mod growth;
mod meter;
