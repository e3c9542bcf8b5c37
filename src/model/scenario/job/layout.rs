//! A job's degrees of parallelism, and the ranks of each of its groups.

use crate::base::error::{Error, Result};
use crate::base::names::names;

/// A way in which a job is divided, and the groups of ranks that talk because of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dimension {
    Tensor,
    Context,
    Pipeline,
    Data,
    Expert,
}

names!(Dimension { Tensor => "tp", Context => "cp", Pipeline => "pp", Data => "dp", Expert => "ep" });

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Tensor,
    Context,
    Pipeline,
    /// The ranks that hold the same dense weights: those of the data and the context groups.
    Data,
    /// Under HSDP, those among which the weights are sharded, and those that hold the same shard.
    Shards,
    Replicas,
    Expert,
    ExpertTensor,
    ExpertData,
}

names!(Group {
    Tensor => "tp", Context => "cp", Pipeline => "pp", Data => "dp", Shards => "dp-shard", Replicas => "dp-replicate",
    Expert => "ep", ExpertTensor => "etp", ExpertData => "edp",
});

impl Group {
    pub fn dimension(self) -> Dimension {
        match self {
            Self::Tensor => Dimension::Tensor,
            Self::Context => Dimension::Context,
            Self::Pipeline => Dimension::Pipeline,
            Self::Data | Self::Shards | Self::Replicas | Self::ExpertData => Dimension::Data,
            Self::Expert | Self::ExpertTensor => Dimension::Expert,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub gpus: usize,
    pub tensor: usize,
    pub context: usize,
    pub pipeline: usize,
    pub data: usize,
    pub expert: usize,
    pub expert_tensor: usize,
    /// Under HSDP.
    pub shards: usize,
    /// The first four dimensions, with the one whose ranks are adjacent first.
    pub order: [Dimension; 4],
}

impl Layout {
    pub(super) fn check(&self) -> Result<()> {
        let Self { gpus, tensor, context, pipeline, data, expert, expert_tensor, shards, .. } =
            *self;
        let why = if [tensor, context, pipeline, data]
            .iter()
            .try_fold(1_usize, |all, &own| all.checked_mul(own))
            != Some(gpus)
        {
            format!(
                "tp {tensor} x cp {context} x pp {pipeline} x dp {data} does not make the job's {gpus} GPUs"
            )
        } else if !(gpus / pipeline).is_multiple_of(expert * expert_tensor) {
            format!(
                "ep {expert} x etp {expert_tensor} does not divide the {} GPUs of a pipeline stage",
                gpus / pipeline
            )
        } else if !(data * context).is_multiple_of(shards) {
            format!("`job.shard_gpus` is {shards}, which does not divide dp {data} x cp {context}")
        } else {
            return Ok(());
        };
        Err(Error::bad_input(why))
    }

    pub fn degree(&self, dimension: Dimension) -> usize {
        match dimension {
            Dimension::Tensor => self.tensor,
            Dimension::Context => self.context,
            Dimension::Pipeline => self.pipeline,
            Dimension::Data => self.data,
            Dimension::Expert => self.expert,
        }
    }

    pub fn size(&self, group: Group) -> usize {
        match group {
            Group::Tensor | Group::Context | Group::Pipeline | Group::Expert => {
                self.degree(group.dimension())
            }
            Group::Data => self.data * self.context,
            Group::Shards => self.shards,
            Group::Replicas => self.data * self.context / self.shards,
            Group::ExpertTensor => self.expert_tensor,
            Group::ExpertData => self.gpus / self.pipeline / (self.expert * self.expert_tensor),
        }
    }

    /// A rank's index in a dimension, and its number among the ranks that share that index.
    fn split(&self, rank: usize, dimension: Dimension) -> (usize, usize) {
        let inner = self.order.iter().take_while(|&&own| own != dimension);
        let stride: usize = inner.map(|&own| self.degree(own)).product();
        let degree = self.degree(dimension);
        (rank / stride % degree, rank / (stride * degree) * stride + rank % stride)
    }

    /// What all the ranks of one group share, and no other rank has. Experts lie on a second
    /// grid over the ranks of each stage: expert-tensor first, then expert, then expert-data.
    pub fn key(&self, group: Group, rank: usize) -> [usize; 3] {
        let [tensor, context, data] = [Dimension::Tensor, Dimension::Context, Dimension::Data]
            .map(|own| self.split(rank, own));
        let (stage, in_stage) = self.split(rank, Dimension::Pipeline);
        let replica = data.0 * self.context + context.0;
        let expert_grid = self.expert_tensor * self.expert;
        match group {
            Group::Tensor => [tensor.1, 0, 0],
            Group::Context => [context.1, 0, 0],
            Group::Pipeline => [in_stage, 0, 0],
            Group::Data => [stage, tensor.0, 0],
            Group::Shards => [stage, tensor.0, replica / self.shards],
            Group::Replicas => [stage, tensor.0, replica % self.shards],
            Group::ExpertTensor => [stage, in_stage / self.expert_tensor, 0],
            Group::Expert => [stage, in_stage % self.expert_tensor, in_stage / expert_grid],
            Group::ExpertData => [stage, in_stage % expert_grid, 0],
        }
    }

    /// The ranks of the group that rank 0 is in.
    pub fn first(&self, group: Group) -> Vec<usize> {
        (0..self.gpus).filter(|&rank| self.key(group, rank) == self.key(group, 0)).collect()
    }
}
