//! Operations that treat each activation alone.

use bytemuck::{Pod, Zeroable};

use super::gpu::Gpu;
use super::kernel::{Argument, Kernel};
use super::memory::Address;
use super::program::Program;
use super::rows::{Precision, Rows, Vector};
use crate::Result;
use crate::backend::extended::{self, Activation};

/// The columns of one thread, as in `elements.cu`.
const EACH: usize = 4;

/// As `ActivationFunction` in `activations.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ActivationFunction {
    kind: u32,
    by: f32,
}

impl From<extended::ActivationFunction> for ActivationFunction {
    fn from(function: extended::ActivationFunction) -> Self {
        let (kind, by) = match function {
            extended::ActivationFunction::Scaled(factor) => (0, factor),
            extended::ActivationFunction::Capped(cap) => (1, cap),
            extended::ActivationFunction::Sigmoid => (2, 0.0),
            extended::ActivationFunction::Silu => (3, 0.0),
            extended::ActivationFunction::Gelu => (4, 0.0),
        };
        Self { kind, by }
    }
}

/// An [`Activation`] without its gate. As `Activator` in `activations.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Activator {
    kind: u32,
    steepness: f32,
    limit: f32,
}

impl Activator {
    const fn plain(kind: u32) -> Self {
        Self { kind, steepness: 0.0, limit: 0.0 }
    }

    pub fn and_gate<Matrix>(activation: &Activation<Matrix>) -> (Self, Option<&Matrix>) {
        match *activation {
            Activation::SquaredRelu => (Self::plain(0), None),
            Activation::Gelu => (Self::plain(1), None),
            Activation::GeluGated { ref gate } => (Self::plain(2), Some(gate)),
            Activation::Gated { ref gate } => (Self::plain(3), Some(gate)),
            Activation::Clamped { ref gate, steepness, limit } => {
                (Self { kind: 4, steepness, limit }, Some(gate))
            }
        }
    }
}

/// As `Gates` in `elements.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Gates {
    first: Address,
    stride: u32,
    column_stride: u32,
    function: ActivationFunction,
}

pub struct Elements {
    angles: Kernel,
    add: Kernel,
    apply_activation: Kernel,
    gate_floats: Kernel,
    gate_operands: Kernel,
    sum_picks: Kernel,
}

impl Elements {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let kernel = |name| Kernel::new(gpu, &Program::rows(), name);
        Ok(Self {
            angles: kernel("angles")?,
            add: kernel("add")?,
            apply_activation: kernel("apply_activation")?,
            gate_floats: kernel("gate_floats")?,
            gate_operands: kernel("gate_operands")?,
            sum_picks: kernel("sum_picks")?,
        })
    }

    /// # Safety
    /// There must be `count` positions.
    pub unsafe fn angles(
        &self,
        gpu: &Gpu,
        frequencies: &Vector,
        (positions, count): (Address, usize),
        out: &mut Rows,
    ) -> Result<()> {
        out.reshape(gpu, count, 2 * frequencies.length)?;
        // SAFETY: the caller's.
        unsafe { fill(gpu, &self.angles, out, &[&frequencies.address(), &positions]) };
        Ok(())
    }

    pub fn add(&self, gpu: &Gpu, terms: &Rows, x: &mut Rows) {
        assert!((terms.count, terms.width, Precision::F32) == (x.count, x.width, x.precision));
        // SAFETY: both have one shape.
        unsafe { fill(gpu, &self.add, x, &[&terms.floats(), &terms.width]) }
    }

    pub fn add_to_each_row(&self, gpu: &Gpu, terms: &Vector, x: &mut Rows) {
        assert!((terms.length, Precision::F32) == (x.width, x.precision));
        // SAFETY: the terms are as many as the columns.
        unsafe { fill(gpu, &self.add, x, &[&terms.address(), &0usize]) }
    }

    pub fn apply_activation(&self, gpu: &Gpu, function: extended::ActivationFunction, x: &mut Rows) {
        assert!(x.precision == Precision::F32);
        // SAFETY: it touches nothing but `x`.
        unsafe { fill(gpu, &self.apply_activation, x, &[&ActivationFunction::from(function)]) }
    }

    pub fn gate(
        &self,
        gpu: &Gpu,
        function: extended::ActivationFunction,
        gates: &Rows,
        first: usize,
        x: &mut Rows,
    ) {
        assert_eq!(gates.count, x.count);
        let is_shared = gates.width == 1;
        let first = gates.columns(first, if is_shared { 1 } else { x.width }).first;
        let gates = Gates {
            first,
            stride: gates.width as u32,
            column_stride: (!is_shared).into(),
            function: function.into(),
        };
        let kernel = match (x.precision, function) {
            (Precision::F32, _) => &self.gate_floats,
            (_, extended::ActivationFunction::Sigmoid) => &self.gate_operands,
            _ => unreachable!("any other gate could take operands out of range"),
        };
        // SAFETY: there is a gate for each activation.
        unsafe { fill(gpu, kernel, x, &[&gates]) }
    }

    /// `out` = the sum of each run of `used` rows of `results`, each times its weight.
    ///
    /// # Safety
    /// There must be a weight for each row of `results`.
    pub unsafe fn sum_picks(
        &self,
        gpu: &Gpu,
        results: &Rows,
        weights: Address,
        used: usize,
        out: &mut Rows,
    ) -> Result<()> {
        out.reshape(gpu, results.count / used, results.width)?;
        // SAFETY: the caller's.
        unsafe { fill(gpu, &self.sum_picks, out, &[&results.floats(), &weights, &used]) };
        Ok(())
    }
}

/// # Safety
/// The kernel must take `out`, its width, its stride and then `others`, which must do for all of `out`.
unsafe fn fill(gpu: &Gpu, kernel: &Kernel, out: &mut Rows, others: &[&dyn Argument]) {
    let (address, stride) = (out.buffer.address(), out.stride());
    let grid = [out.count, stride.div_ceil(EACH * kernel.threads)];
    // SAFETY: the caller's.
    unsafe { kernel.launch(gpu, grid, &[&[&address as &dyn Argument, &out.width, &stride], others].concat()) }
}
