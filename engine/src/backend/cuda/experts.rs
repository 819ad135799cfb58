//! Experts, picked and run without the host learning which: the launches depend on the batch's size alone.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

use super::Cuda;
use super::elements::{Activator, Elements};
use super::gpu::Gpu;
use super::kernel::{Argument, Kernel};
use super::matrix::Matrix;
use super::memory::{Address, Buffer};
use super::operands::Rounding;
use super::program::Program;
use super::rows::Rows;
use crate::backend::extended::{Mlp, Routing, Weighing};
use crate::{Error, Result};

/// As in `routing.cu`.
const MAX_EXPERTS: usize = 1024;
/// Each of a warp's lanes keeps one pick.
const MAX_USED: usize = 32;
/// An expert, the first of its picks in their order, and their count.
type Bundle = [u32; 3];

/// As `Router` in `routing.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Router {
    preferences: Address,
    scales: Address,
    experts: u32,
    used: u32,
    is_softmax: u32,
    is_normalized: u32,
}

/// A step's picks, bundled by expert.
#[derive(Default)]
struct Dispatch {
    picks: usize,
    /// That a bundle should have room for.
    tokens: usize,
    most_bundles: usize,
    order: Buffer,
    bundles: Buffer,
    /// For each of the three matrices of each layer, the weights of every expert. Keyed by the first's address.
    tables: HashMap<u64, Buffer>,
}

pub struct Experts {
    elements: Rc<Elements>,
    rounding: Rc<Rounding>,
    pick: Kernel,
    bundle: Kernel,
    picked: Buffer,
    weights: Buffer,
    dispatch: Dispatch,
    scratch: [Rows; 3],
}

impl Experts {
    pub fn new(gpu: &Gpu, elements: Rc<Elements>, rounding: Rc<Rounding>) -> Result<Self> {
        let kernel = |name| Kernel::new(gpu, &Program::rows(), name);
        let (pick, bundle) = (kernel("pick_experts")?, kernel("bundle_picks")?);
        let (picked, weights, dispatch, scratch) = Default::default();
        Ok(Self { elements, rounding, pick, bundle, picked, weights, dispatch, scratch })
    }

    pub fn mix(
        &mut self,
        gpu: &Gpu,
        [x, scores]: [&Rows; 2],
        routing: &Routing<Cuda>,
        experts: &[Mlp<Cuda>],
        out: &mut Rows,
    ) -> Result<()> {
        assert_eq!((x.count, experts.len()), (scores.count, scores.width));
        self.route(gpu, scores, routing, &experts[0].up)?;
        let Self { elements, rounding, dispatch, scratch: [operands, gates, ups], .. } = self;
        let (x, (how, gate)) =
            (rounding.round(gpu, x, operands)?, Activator::and_gate(&experts[0].activation));
        if gate.is_some() {
            let matrices = experts.iter().filter_map(|expert| Activator::and_gate(&expert.activation).1);
            dispatch.multiply(gpu, matrices, x, gates)?;
        }
        dispatch.multiply(gpu, experts.iter().map(|expert| &expert.up), x, ups)?;
        rounding.activate(gpu, how, [gate.map_or(ups, |_| gates), ups], operands)?;
        dispatch.multiply(gpu, experts.iter().map(|expert| &expert.down), operands, ups)?;
        // SAFETY: `route` left a weight for each pick.
        unsafe { elements.sum_picks(gpu, ups, self.weights.address(), routing.used, out) }
    }

    fn route(&mut self, gpu: &Gpu, scores: &Rows, routing: &Routing<Cuda>, sample: &Matrix) -> Result<()> {
        let (experts, picks) = (scores.width, scores.count * routing.used);
        if experts > MAX_EXPERTS || routing.used > MAX_USED {
            let what = format!("using {} of {experts} experts on a GPU", routing.used);
            return Err(Error::unsupported(what, format!("up to {MAX_USED} of up to {MAX_EXPERTS}")));
        }
        let router = Router {
            preferences: routing.preferences.address(),
            scales: routing.scales.address(),
            experts: experts as u32,
            used: routing.used as u32,
            is_softmax: matches!(routing.weighing, Weighing::Softmax).into(),
            is_normalized: routing.normalized.into(),
        };
        let dispatch = &mut self.dispatch;
        // With room for twice an expert's average, few experts have their weights read twice.
        let size = sample.parts[0].kernels.multiplier(2 * picks / experts).shape.tokens;
        (dispatch.picks, dispatch.tokens, dispatch.most_bundles) =
            (picks, size, picks.min(picks / size + experts));
        let (picked, weights) =
            (self.picked.reserve::<u32>(gpu, picks)?, self.weights.reserve::<f32>(gpu, picks)?);
        let order = dispatch.order.reserve::<u32>(gpu, picks)?;
        let bundles = dispatch.bundles.reserve::<Bundle>(gpu, dispatch.most_bundles)?;
        // SAFETY: the routing has a value for each expert, and there is room for every pick and bundle.
        unsafe {
            self.pick.launch(gpu, [scores.count, 1], &[&scores.floats(), &router, &picked, &weights]);
            self.bundle.launch(
                gpu,
                [1, 1],
                &[&picked, &picks, &size, &order, &bundles, &dispatch.most_bundles],
            );
        }
        Ok(())
    }

    /// For when experts have been dropped, since others may get their addresses.
    pub fn forget(&mut self) {
        self.dispatch.tables.clear();
    }
}

impl Dispatch {
    /// Gives `out` a row for each pick. `x` has one for each pick too, or for each token.
    fn multiply<'a>(
        &mut self,
        gpu: &Gpu,
        matrices: impl Iterator<Item = &'a Matrix> + Clone,
        x: &Rows,
        out: &mut Rows,
    ) -> Result<()> {
        let first = matrices.clone().next().expect("there are experts");
        assert_eq!(x.width, first.inputs);
        let table = match self.tables.entry(first.parts[0].weights.bytes.0) {
            Entry::Occupied(table) => table.into_mut(),
            Entry::Vacant(place) => place.insert(table_of(gpu, first, matrices)?),
        };
        let multiplier = first.parts[0].kernels.multiplier(self.tokens);
        let (out, picks_per_row) = (out.reshape(gpu, self.picks, first.outputs)?, self.picks / x.count);
        let grid = [self.most_bundles, first.outputs.div_ceil(multiplier.shape.rows)];
        let arguments: [&dyn Argument; _] = [
            &table.address(),
            &self.bundles.address(),
            &self.order.address(),
            &x.operands(),
            &picks_per_row,
            &out,
        ];
        // SAFETY: the experts are alike, the bundles fit the multiplier, and `out` has room.
        unsafe { multiplier.bundled.launch(gpu, grid, &arguments) };
        Ok(())
    }
}

fn table_of<'a>(gpu: &Gpu, first: &Matrix, matrices: impl Iterator<Item = &'a Matrix>) -> Result<Buffer> {
    let kind = |matrix: &Matrix| (matrix.parts[0].kernels.format, matrix.inputs, matrix.outputs);
    let weights = matrices.map(|matrix| match &matrix.parts[..] {
        [part] if kind(matrix) == kind(first) => Ok(part.weights),
        _ => Err(Error::unsupported("a layer of unlike experts on a GPU", "experts of one type and size")),
    });
    Buffer::holding(gpu, &weights.collect::<Result<Vec<_>>>()?)
}
