//! The least network on which a job's step is nearly as quick, and the best way to lay the job out.

use super::grid::{PointSetting, SweepGrid};
use super::hardware::Hardware;
use super::search::{Design, Search};
use crate::ask::step::{Detail, Step};
use crate::base::error::{Error, Result};
use crate::model::scenario::job::{Dimension, Job, ReadFile};
use crate::model::scenario::{Case, PriceList, Scenario};
use crate::sim::predict::Model;

pub const DEFAULT_SLOWDOWN: f64 = 0.05;
const OVERSUBSCRIPTIONS: [&str; 3] = ["1", "3", "7"];

type Keys = Vec<(String, String)>;

/// Every order that puts the job's ranks otherwise. The tensor group stays innermost, on NVLink.
fn orders(job: &Job) -> Vec<String> {
    use Dimension::{Context, Data, Pipeline, Tensor};
    let layout = &job.layout;
    let matters = |order: &[Dimension; 4]| {
        Vec::from_iter(order.iter().copied().filter(|&own| layout.degree(own) > 1))
    };
    let mut orders = vec![layout.order];
    for [a, b, c] in
        [[Context, Data, Pipeline], [Data, Pipeline, Context], [Pipeline, Context, Data]]
    {
        for order in [[Tensor, a, b, c], [Tensor, a, c, b]] {
            if orders.iter().all(|known| matters(known) != matters(&order)) {
                orders.push(order);
            }
        }
    }
    orders.iter().map(|order| order.map(Dimension::name).join("-")).collect()
}

/// The job's own network under each order and placement; then each order with half the rails, a
/// quarter and so on, and with oversubscribed leaves. An order that suits one network may not suit another.
fn usual_settings(job: &Job) -> Vec<Keys> {
    let setup = &job.site.pattern.setup;
    let halves = std::iter::successors(Some(setup.rails.count()), |&count| Some(count / 2));
    let key = |key: &str, value: &str| (key.to_owned(), value.to_owned());
    let mut networks =
        Vec::from_iter(["packed", "spread"].map(|own| vec![key("fabric.placement", own)]));
    for rails in halves.take_while(|&count| count > 0) {
        let with = |ratio| {
            vec![key("rails.count", &rails.to_string()), key("fabric.oversubscription", ratio)]
        };
        networks.extend(OVERSUBSCRIPTIONS.map(with));
    }
    let orders = orders(job);
    let with_orders = |network: Keys| {
        let keys = orders.iter().map(|order| (orders.len() > 1).then(|| key("job.order", order)));
        keys.map(move |order| network.iter().cloned().chain(order).collect())
    };
    networks.into_iter().flat_map(with_orders).collect()
}

/// By the whole job: at its likeliest, with perfect overlap, and with none.
fn tokens_per_s(step: &Step) -> [f64; 3] {
    let tokens = step.tokens_per_s_per_gpu.unwrap_or(0.0) * step.gpus as f64 * step.step_s;
    let [perfect, none] = step.overlap_s.unwrap_or([step.step_s; 2]);
    [step.step_s, perfect, none].map(|seconds| tokens / seconds)
}

/// `within` is the slowdown that is allowed, against the scenario as it is.
pub fn search_steps(
    scenario: &Scenario,
    vary: &[String],
    variants: &[String],
    prices: Option<&PriceList>,
    within: f64,
    read_file: ReadFile,
    model: Model,
) -> Result<Search> {
    if !(0.0..1.0).contains(&within) {
        return Err(Error::bad_input(
            "the slowdown that is allowed must be under 100%; write it like 5% or 0.05",
        ));
    }
    let no_job = || Error::bad_input("there is no job to slow down; add a [job]");
    let is_default = vary.is_empty() && variants.is_empty();
    let any_key = [format!("seed={}", model.seed)];
    let mut grid =
        SweepGrid::new(scenario, if is_default { &any_key } else { vary }, Some(variants))?;
    grid.job.read_file = read_file;
    let job = grid.job.under(None, &[])?.ok_or_else(no_job)?;
    let usual = if is_default { usual_settings(&job) } else { Vec::new() };
    let base = tokens_per_s(&grid.job.step(job, Detail::Figures, model, model.seed)?);
    let judge = |setting: &PointSetting, model: Model| {
        let job = grid.job.under(setting.variant, &setting.overrides())?.ok_or_else(no_job)?;
        let nodes = job.layout.gpus.div_ceil(job.site.pattern.gpus.len());
        let hardware = Hardware::of(&[Case { nodes, ..job.site.pattern.clone() }], prices)?;
        let step = grid.job.step(job, Detail::Figures, model, setting.seeded(model)?.seed)?;
        let own = tokens_per_s(&step);
        let slowdowns = [0, 1, 2].map(|overlap| base[overlap] / own[overlap] - 1.0);
        let most = slowdowns.into_iter().fold(f64::MIN, f64::max);
        let cost = hardware.cost.zip(prices.and_then(|list| list.gpu));
        Ok(Design {
            out_of_range: Vec::from_iter((slowdowns[0] > within).then_some(0)),
            safe: most <= within,
            worst_percent: Some(100.0 * (1.0 + within) / (1.0 + most)),
            mean_percent: Some(100.0 * (1.0 + within) / (1.0 + slowdowns[0])),
            slowdown_percent: Some(100.0 * slowdowns[0]),
            most_slowdown_percent: Some(100.0 * most),
            tokens_per_s_per_cost: cost
                .map(|(network, gpu)| own[0] / (network + gpu * step.gpus as f64)),
            hardware: Some(hardware),
            step: Some(step),
            ..Design::default()
        })
    };
    let setting = |index: usize| {
        usual
            .get(index)
            .map_or_else(|| grid.setting(index), |keys| PointSetting::default().and(keys))
    };
    let search = Search::among(
        scenario,
        if is_default { usual.len() } else { grid.count() },
        setting,
        model,
        judge,
    )?;
    let for_the_money = search
        .best_for_the_money
        .iter()
        .filter_map(|&place| Some((place, search.designs[place].tokens_per_s_per_cost?)));
    Ok(Search {
        within_percent: Some(100.0 * within),
        fastest: search.best_for_the_money.last().copied(),
        most_tokens_for_the_money: for_the_money
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map(|own| own.0),
        ..search
    })
}
