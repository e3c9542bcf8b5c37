use super::*;
use crate::testing::CATALOG;

#[test]
fn the_shipped_fit_reads_as_a_sites_profile() {
    let shipped = Profile::shipped();
    let own = site::read(include_str!("../../../models/fit.toml"), &shipped, &CATALOG).unwrap();
    assert_eq!(own.values, shipped.values);
}
