//! A Hugging Face `config.json`, as the keys of a transformer's shape.

use serde_json::{Map, Value, json};

use crate::base::error::{Error, Result, excerpt};

/// Each `model_type` whose layers are plain attention and an MLP, with whether that MLP is gated.
const KINDS: [(&str, bool); 13] = [
    ("llama", true),
    ("mistral", true),
    ("mixtral", true),
    ("qwen2", true),
    ("qwen2_moe", true),
    ("qwen3", true),
    ("qwen3_moe", true),
    ("deepseek_v2", true),
    ("deepseek_v3", true),
    ("gpt2", false),
    ("gpt_neox", false),
    ("mpt", false),
    ("nemotron", false),
];

/// Each of our keys, with those that stand for it.
const KEYS: [(&str, &[&str]); 12] = [
    ("layers", &["num_hidden_layers", "n_layer", "n_layers"]),
    ("hidden", &["hidden_size", "n_embd", "d_model"]),
    ("ffn", &["intermediate_size", "n_inner"]),
    ("heads", &["num_attention_heads", "n_head", "n_heads"]),
    ("kv_heads", &["num_key_value_heads"]),
    ("head_dim", &["head_dim"]),
    ("vocab", &["vocab_size"]),
    ("experts", &["num_local_experts", "num_experts", "n_routed_experts"]),
    ("topk", &["num_experts_per_tok"]),
    ("expert_ffn", &["moe_intermediate_size", "intermediate_size"]),
    ("dense_layers", &["first_k_dense_replace"]),
    ("topk_group", &["topk_group"]),
];
const LATENT: [&str; 5] =
    ["q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"];

pub fn shape_of(text: &str) -> Result<Value> {
    let whole: Value = serde_json::from_str(text)
        .map_err(|error| Error::bad_input(format!("it is not JSON: {error}")))?;
    let config = whole.get("text_config").unwrap_or(&whole);
    let kind =
        config["model_type"].as_str().ok_or_else(|| Error::bad_input("it has no `model_type`"))?;
    let Some(&(_, is_gated)) = KINDS.iter().find(|own| own.0 == kind) else {
        return Err(Error::bad_input(format!(
            "its `model_type` is \"{}\", whose layers railcast cannot count; it knows {}. For another plain transformer, give `job.model` as a table",
            excerpt(kind),
            KINDS.map(|own| own.0).join(", ")
        )));
    };
    let count = |key: &str| config[key].as_u64();
    let mut shape = Map::new();
    for (key, names) in KEYS {
        shape.extend(
            names.iter().find_map(|name| count(name)).map(|own| (key.to_owned(), own.into())),
        );
    }
    // GPT-2 and MPT leave out an MLP's usual width, and that their embeddings are tied.
    let is_old = ["gpt2", "mpt"].contains(&kind);
    if let Some(hidden) = shape.get("hidden").and_then(Value::as_u64).filter(|_| is_old) {
        shape
            .entry("ffn")
            .or_insert(hidden.saturating_mul(count("expansion_ratio").unwrap_or(4)).into());
    }
    let is_tied = [config, &whole].iter().find_map(|own| own["tie_word_embeddings"].as_bool());
    shape.extend([
        ("tied".into(), json!(is_tied.unwrap_or(is_old))),
        ("gated".into(), json!(is_gated)),
    ]);
    let shared = count("n_shared_experts")
        .zip(count("moe_intermediate_size"))
        .map(|(experts, width)| experts.saturating_mul(width));
    shape.extend(
        count("shared_expert_intermediate_size")
            .or(shared)
            .map(|own| ("shared_ffn".to_owned(), own.into())),
    );
    if count("kv_lora_rank").is_some() {
        shape.insert(
            "mla".into(),
            LATENT.map(|key| count(key).unwrap_or(0).to_string()).join("/").into(),
        );
    }
    Ok(shape.into())
}
