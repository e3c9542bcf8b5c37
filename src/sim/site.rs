//! The hardware on which a workload runs, under one seed.

use crate::model::cluster::Cluster;
use crate::model::routing::Router;
use crate::model::scenario::Setup;

pub struct Site<'a> {
    /// Its node, rails, fabric and faults hold for every job. Each job has a library of its own.
    pub setup: &'a Setup,
    pub cluster: Cluster,
    pub router: Router,
    pub seed: u64,
}

impl<'a> Site<'a> {
    pub fn new(setup: &'a Setup, cluster: Cluster, seed: u64) -> Self {
        let router = Router::new(cluster.fabric.clone(), &setup.fabric, seed);
        Self { setup, cluster, router, seed }
    }
}
