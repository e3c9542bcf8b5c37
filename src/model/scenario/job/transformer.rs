//! The shape of a transformer, and the weights and FLOPs that follow from it.

use crate::base::error::Result;
use crate::model::scenario::field::{Field, Section};
use crate::model::scenario::keys;

const MAX_WIDTH: usize = 1 << 24;

#[derive(Clone, Debug, PartialEq)]
pub struct Transformer {
    pub layers: usize,
    pub hidden: usize,
    /// The width of a dense layer's MLP.
    pub ffn: usize,
    /// Its MLPs have three matrices, and not two.
    pub is_gated: bool,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub vocab: usize,
    pub is_tied: bool,
    pub experts: Option<Experts>,
    pub latent: Option<LatentAttention>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Experts {
    pub count: usize,
    /// How many of them a token uses.
    pub topk: usize,
    pub ffn: usize,
    /// The width of those that every token uses, together.
    pub shared_ffn: usize,
    /// The first layers, which have none.
    pub dense_layers: usize,
    /// The most nodes to which a token is routed.
    pub topk_group: Option<usize>,
}

/// The widths of DeepSeek's multi-head latent attention.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LatentAttention {
    query_rank: usize,
    kv_rank: usize,
    nope: usize,
    rope: usize,
    value: usize,
}

impl LatentAttention {
    fn read(field: Field) -> Result<Option<Self>> {
        let text = field.text()?;
        let widths: Option<Vec<usize>> = text
            .split('/')
            .map(|width| width.trim().parse().ok().filter(|&own| own <= MAX_WIDTH))
            .collect();
        match widths.as_deref() {
            _ if text.is_empty() => Ok(None),
            Some(&[query_rank, kv_rank, nope, rope, value]) => {
                Ok(Some(Self { query_rank, kv_rank, nope, rope, value }))
            }
            _ => Err(field.error("must be five widths, as in \"1536/512/128/64/128\"")),
        }
    }
}

impl Transformer {
    pub(super) fn read(whole: Field) -> Result<Self> {
        let table = Section::open(Some(whole.item), &keys::TRANSFORMER)?;
        let given =
            |key| Ok(table.read(key, |f| f.count(0..=MAX_WIDTH))?.filter(|&count| count > 0));
        let needed = |key| -> Result<usize> {
            given(key)?.ok_or_else(|| whole.error(format!("needs `{key}`")))
        };
        let layers = needed("layers")?;
        let hidden = needed("hidden")?;
        let heads = needed("heads")?;
        let mut experts = None;
        if let Some(count) = given("experts")? {
            let topk = needed("topk")?;
            let dense_layers = given("dense_layers")?.unwrap_or(0);
            if topk > count || dense_layers > layers {
                return Err(whole.error(
                    "has a `topk` above its `experts`, or more `dense_layers` than `layers`",
                ));
            }
            let shared_ffn = given("shared_ffn")?.unwrap_or(0);
            experts = Some(Experts {
                count,
                topk,
                ffn: needed("expert_ffn")?,
                shared_ffn,
                dense_layers,
                topk_group: given("topk_group")?,
            });
        }
        Ok(Self {
            layers,
            hidden,
            ffn: if experts.is_none_or(|own| own.dense_layers > 0) { needed("ffn")? } else { 0 },
            is_gated: table.read("gated", Field::flag)?.unwrap_or(true),
            heads,
            kv_heads: given("kv_heads")?.unwrap_or(heads),
            head_dim: given("head_dim")?.unwrap_or(hidden.div_ceil(heads)),
            vocab: needed("vocab")?,
            is_tied: table.read("tied", Field::flag)?.unwrap_or(false),
            experts,
            latent: table.read("mla", LatentAttention::read)?.flatten(),
        })
    }

    /// The part of its layers that have experts. All figures for a layer are the mean over both kinds.
    pub fn moe_share(&self) -> f64 {
        self.experts.map_or(0.0, |own| 1.0 - own.dense_layers as f64 / self.layers as f64)
    }

    fn mlp_weights(&self, width: f64) -> f64 {
        (2 + usize::from(self.is_gated)) as f64 * self.hidden as f64 * width
    }

    /// The width of a layer's MLPs that every token uses, and of the routed ones that one token uses.
    pub fn mlp_widths(&self) -> [f64; 2] {
        let moe = self.moe_share();
        let [shared, routed] =
            self.experts.map_or([0; 2], |own| [own.shared_ffn, own.topk * own.ffn]);
        [(1.0 - moe) * self.ffn as f64 + moe * shared as f64, moe * routed as f64]
    }

    /// Of a layer, but for its routed experts.
    pub fn dense_weights(&self) -> f64 {
        let [hidden, heads] = [self.hidden, self.heads].map(|own| own as f64);
        let attention = match self.latent {
            None => 2.0 * hidden * self.head_dim as f64 * (heads + self.kv_heads as f64),
            Some(LatentAttention { query_rank, kv_rank, nope, rope, value }) => {
                let [query_rank, kv_rank, nope, rope, value] =
                    [query_rank, kv_rank, nope, rope, value].map(|own| own as f64);
                let query = heads * (nope + rope);
                let to_query =
                    if query_rank > 0.0 { query_rank * (hidden + query) } else { hidden * query };
                to_query
                    + hidden * (kv_rank + rope)
                    + kv_rank * heads * (nope + value)
                    + heads * value * hidden
            }
        };
        attention + self.mlp_weights(self.mlp_widths()[0])
    }

    /// Of a layer's routed experts: those that one token uses, and all.
    pub fn expert_weights(&self) -> [f64; 2] {
        let used = self.mlp_weights(self.mlp_widths()[1]);
        [used, self.experts.map_or(0.0, |own| used * own.count as f64 / own.topk as f64)]
    }

    pub fn embedding_weights(&self) -> f64 {
        self.vocab as f64 * self.hidden as f64
    }

    pub fn weights(&self) -> f64 {
        self.layers as f64 * (self.dense_weights() + self.expert_weights()[1])
            + (2 - usize::from(self.is_tied)) as f64 * self.embedding_weights()
    }

    /// The elements of one token's keys and values in a layer.
    pub fn kv_width(&self) -> f64 {
        match self.latent {
            None => 2.0 * self.head_dim as f64 * self.kv_heads as f64,
            Some(own) => self.heads as f64 * (own.nope + own.rope + own.value) as f64,
        }
    }

    /// Of one token's causal attention in a layer, forward.
    pub fn attention_flops(&self, seq: usize) -> f64 {
        let widths = self.latent.map_or(2 * self.head_dim, |own| own.nope + own.rope + own.value);
        seq as f64 * self.heads as f64 * widths as f64
    }

    /// Forward and backward, with causal attention and no recompute.
    pub fn flops_per_token(&self, seq: usize) -> f64 {
        let layer =
            2.0 * (self.dense_weights() + self.expert_weights()[0]) + self.attention_flops(seq);
        3.0 * (self.layers as f64 * layer + 2.0 * self.embedding_weights())
    }
}
