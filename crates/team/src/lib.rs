//! A team of threads that shares out tiles of work.
