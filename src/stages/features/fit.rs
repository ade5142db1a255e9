use indexmap::IndexMap;

use crate::disk;
use crate::features::{
    Block, Columns, Dropped, Feature, Features, Fitted, MODEL_FILES, Method, Model, Saved,
    SavedIndex, State, check_features, check_negatives, count_outside, foreseen, learn, plain,
    rank_gauss, share_of, tokenizer,
};
use crate::params::is_default;
use crate::stages::prelude::*;
use crate::stages::refresh::find_fitted_state;
use crate::store::Manifest;

/// Finds what [feature transforms](features.md) need to know of their columns, such as extremes and
/// categories. `transform` applies that state, and `write_state` saves it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Fit {
    /// By name.
    pub features: Features,
    /// A file from `write_state` or from gconstruct. The state is then taken from there.
    pub saved: Option<UserPath>,
    /// The node type, or the edge type as `source:relation:destination`, whose state to take.
    #[serde(default, skip_serializing_if = "is_default")]
    pub of: String,
    /// For a member of `build_graph`: the last output, whose state is taken where it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub previous: Option<PathBuf>,
    /// Whether it is a member of `build_graph`, which has checked the features itself.
    #[serde(skip)]
    pub is_member: bool,
    #[serde(skip)]
    pub saved_index: SavedIndex,
}

pub static INTERFACE: Interface = Interface::new(
    "fit",
    &[
        Port::many("rows", "One table, or several that count as one."),
        Port::many("masks", "For each of them, a table whose first column marks the rows to fit on. All, if left out."),
    ],
    &[Port::one("state", "For `transform` and `write_state`.").of(Holds::State)],
)
.revised(&[
    Revision {
        why: "`rank_gauss` gives equal values their mean rank, and saves quantiles",
        may_change: |stored| has_fitted(stored, |of| of.feature.transform == Method::RankGauss),
    },
    Revision {
        why: "a negative class is no label",
        may_change: |stored| has_fitted(stored, Fitted::has_numbers_as_classes),
    },
    Revision {
        why: "`tokenize_hf` heeds all of a tokenizer's settings, and saves its commit",
        may_change: |stored| has_fitted(stored, |of| of.feature.transform == Method::TokenizeHf),
    },
]);

fn has_fitted(stored: &Manifest, is_meant: fn(&Fitted) -> bool) -> bool {
    State::features(&stored.outputs[0]).map_or(true, |all| all.values().any(is_meant))
}

/// The features with their saved state, packed, and whether that is from `previous`.
type Given = IndexMap<String, (Fitted, bool)>;

/// A state is held this many times while its manifest is saved.
const COPIES_OF_A_STATE: u64 = 4;

impl Fit {
    fn state(&self, fitted: impl IntoIterator<Item = (String, Fitted)>) -> Dataset {
        let block = Block { features: fitted.into_iter().collect(), ..Block::default() };
        State([(String::new(), block)].into()).into_dataset()
    }

    fn state_file(&self, comm: &Comm) -> Result<Option<PathBuf>> {
        match &self.previous {
            Some(output) => comm.once(|| find_fitted_state(output)).map(Some),
            None => Ok(self.saved.as_ref().map(|path| path.to_path_buf())),
        }
    }

    /// As `run`, where the rows that are `dropped` have no rank, and their gaps do not count. It takes
    /// those or `masks`, not both.
    pub fn fit(
        &self,
        context: &Context,
        inputs: &Inputs,
        masks: &[&Dataset],
        dropped: Dropped,
    ) -> Result<Dataset> {
        let budget = &context.worker.budget;
        let mut all = Vec::new();
        let mut tables = IndexMap::new();
        let mut state_bytes = 0;
        for (name, (given, is_carried)) in inputs.headers::<Given>() {
            let feature = given.clone().unpack()?.feature;
            let columns = Columns::find(inputs.many("rows"), &feature, name)?;
            let (fitted, table) = context.worker.resumable(name, || match feature.plain {
                Some(_) => {
                    Ok((plain::fit(context, &columns, name, &self.of, &feature, dropped)?, None))
                }
                None => fit_one(context, &columns.clone().within(masks)?, name, &feature, dropped),
            })?;
            if *is_carried {
                report_outside(context, &columns, name, &fitted)?;
            } else if self.previous.is_some() {
                context.warn(format!(
                    "feature `{name}` is new since the last output, so it is fitted now"
                ));
            }
            let fitted = fitted.pack();
            state_bytes += fitted.packed_bytes();
            // Past the budget the rest is only measured, so that the refusal names one that would do.
            if COPIES_OF_A_STATE * state_bytes <= budget.free() {
                all.push((name.clone(), fitted));
                tables.extend(table.map(|table| (name.clone(), table)));
            }
        }
        let _memory =
            budget.reserve(COPIES_OF_A_STATE * state_bytes, "the state of the features")?;
        Ok(Dataset { tables, ..self.state(all) })
    }
}

fn report_outside(context: &Context, columns: &Columns, name: &str, fitted: &Fitted) -> Result<()> {
    let count = || count_outside(&context.worker, columns, fitted);
    if let Some((outside, all)) = context.worker.resumable(&format!("outside {name}"), count)? {
        context.add("values_outside", outside);
        if outside > 0 {
            let share = share_of(outside, all);
            context.warn(format!("feature `{name}`: {share} lie outside the range that was fitted, and count as its ends"));
        }
    }
    Ok(())
}

/// The feature's state, and what it keeps in the checkpoint: a tokenizer, or its rows' ranks.
fn fit_one(
    context: &Context,
    columns: &Columns,
    name: &str,
    feature: &Feature,
    dropped: Dropped,
) -> Result<(Fitted, Option<Table>)> {
    let mut fitted = learn(&context.worker, columns, name, feature)?;
    let mut shape = fitted.tensors().remove(0).shape;
    let mut kept = None;
    if feature.transform == Method::TokenizeHf {
        let (model, table) = tokenizer::keep(context, feature)?;
        let Model { commit, digest, hidden_size } = model;
        fitted.feature.revision = commit.or(fitted.feature.revision);
        fitted.feature.digest = Some(digest);
        shape = vec![hidden_size];
        kept = Some(table);
    } else if feature.transform == Method::RankGauss && feature.quantiles.is_none() {
        kept = Some(rank_gauss::fit(context, columns, &mut fitted, dropped)?);
    } else if fitted.has_numbers_as_classes() {
        check_negatives(context, columns, name, &fitted)?;
    }
    // The longest list of negatives may well change with the data.
    if let Some(stated) = &feature.feature_dim
        && *stated != shape
        && !feature.is_of_nodes()
    {
        let cause = format!("gives rows of {shape:?}, but `feature_dim` is {stated:?}");
        return Err(columns.fault(0, cause));
    }
    fitted.feature.feature_dim = Some(shape);
    Ok((fitted, kept))
}

impl Operator for Fit {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn check(&self) -> Result<(), Fault> {
        if self.is_member {
            return Ok(());
        }
        if self.features.is_empty() {
            return Err(Fault::new(&["features"], "expected at least one"));
        }
        if let Some((name, _)) = self.features.iter().find(|(_, feature)| feature.is_of_nodes()) {
            return Err(Fault::new(
                &["features", name, "transform"],
                "it needs a graph's ids, so it belongs to an edge table of `build_graph`",
            ));
        }
        if let Some((name, _)) = self.features.iter().find(|(_, of)| of.transform.is_embedding()) {
            let cause =
                "here that is the operator `embed_text`; the transform belongs to `build_graph`";
            return Err(Fault::new(&["features", name, "transform"], cause));
        }
        check_features("features", &self.features)
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        let folders = self.features.values().filter_map(|feature| feature.model_folder.as_ref());
        let files = folders.flat_map(|folder| MODEL_FILES.map(|file| folder.join(file)));
        let present = comm.in_turn(files, |file| Ok(disk::exists(&file)?.then_some(file)))?;
        let saved = self.state_file(comm)?;
        Ok(Listing::of_named(present.into_iter().flatten().chain(saved).collect()))
    }

    fn open(&self, comm: &Comm, _: &Listing) -> Result<Headers> {
        let given = |saved: Option<&Saved>| {
            let mut given = Given::new();
            for (name, feature) in &self.features {
                let found = match saved {
                    Some(saved) if self.previous.is_some() => {
                        saved.carry(&self.of, name, feature)?
                    }
                    Some(saved) => Some(saved.restore(&self.of, name, feature)?),
                    None => None,
                };
                let is_carried = found.is_some() && self.previous.is_some();
                let fitted = Fitted::new(found.unwrap_or(feature.clone()), Vec::new());
                given.insert(name.clone(), (fitted.pack(), is_carried));
            }
            Ok(given)
        };
        Ok(Box::new(match &self.state_file(comm)? {
            Some(path) => comm.once(|| given(Some(&*self.saved_index.of(path)?)))?,
            None => given(None)?,
        }))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let rows: u64 = inputs.many("rows").iter().map(|input| input.rows()).sum();
        let mut all = Vec::new();
        let mut memory = 0;
        let mut spill = 0;
        for (name, (given, _)) in inputs.headers::<Given>() {
            let feature = given.clone().unpack()?.feature;
            let columns = Columns::find(inputs.many("rows"), &feature, name)?;
            memory = memory.max(columns.memory() + given.unpacked_bytes());
            let mut fitted = foreseen(&columns, name, &feature)?;
            if feature.transform == Method::RankGauss && feature.quantiles.is_none() {
                let values = rows.saturating_mul(fitted.components() as u64);
                spill = spill.max(values.saturating_mul(rank_gauss::SCRATCH_A_VALUE));
            }
            fitted.feature.feature_dim = Some(fitted.tensors().remove(0).shape);
            all.push((name.clone(), fitted.pack()));
        }
        let state = Dataset { estimated: true, ..self.state(all) };
        Ok(Estimate::of([state]).holding_beside_work(memory).spilling(spill))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![self.fit(context, inputs, inputs.many("masks"), &|_, _| Ok(Vec::new()))?])
    }
}
