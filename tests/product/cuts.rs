//! Ceilings at every cut of the fabric, and what a target then needs.
