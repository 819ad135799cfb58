//! Walks recurrent states through a batch, a token at a time.

use candle_core::{DType as Float, Tensor};

use super::extended::{sigmoid, softplus};
use super::{Candle, DEVICE};
use crate::backend::extended::DeltaRule;
use crate::{Batch, CachePool, Result};

impl Candle {
    /// Stacks what `advance` returns for each row, as it changes one part of the row's state.
    pub(super) fn recur(
        &mut self,
        part: usize,
        empty: &Tensor,
        batch: &Batch,
        advance: impl Fn(&mut Tensor, usize) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let mut results = Vec::new();
        for chunk in batch.chunks() {
            let own = chunk.state.expect("the engine checked the batch");
            let mut state =
                if chunk.position == 0 { empty } else { &self.items[&(CachePool::States, own)][&part] }
                    .clone();
            for (row, length) in chunk.rows.clone().zip(chunk.position + 1..) {
                results.push(advance(&mut state, row)?);
                for (_, id) in
                    batch.saves(chunk).iter().chain(&[(length, own)]).filter(|(at, _)| *at == length)
                {
                    self.items.entry((CachePool::States, *id)).or_default().insert(part, state.clone());
                }
            }
        }
        Ok(Tensor::stack(&results, 0)?)
    }

    pub(super) fn delta_rule(
        &mut self,
        layer: usize,
        rule: &DeltaRule<Self>,
        qkv: &Tensor,
        controls: &Tensor,
        batch: &Batch,
    ) -> Result<Tensor> {
        let sizes = self.recurrences[layer];
        let (heads, width) = (sizes.heads, sizes.selector_width());
        let groups = Tensor::from_iter((0..heads).map(|head| rule.group_of(head, sizes) as u32), DEVICE)?;
        let by_head = |first| {
            let by_group = qkv.narrow(1, first, width)?.reshape(((), sizes.groups, sizes.state_size, 1))?;
            by_group.index_select(&groups, 1)
        };
        let (queries, keys) = (by_head(0)?, by_head(width)?);
        let values = qkv.narrow(1, 2 * width, sizes.channels())?.reshape(((), heads, 1, sizes.head_size))?;
        let controls = controls.narrow(1, controls.dim(1)? - 2 * heads, 2 * heads)?.chunk(2, 1)?;
        let strengths = sigmoid(&controls[0])?.reshape(((), heads, 1, 1))?;
        let steps = softplus(&controls[1].broadcast_add(&rule.step_bias)?)?;
        let decays = steps.broadcast_mul(&rule.rates)?.exp()?.reshape(((), heads, 1, 1))?;

        let empty = Tensor::zeros((heads, sizes.state_size, sizes.head_size), Float::F32, DEVICE)?;
        self.recur(2 * layer + 1, &empty, batch, |state, row| {
            let (key, decayed) = (keys.get(row)?, state.broadcast_mul(&decays.get(row)?)?);
            let error = (values.get(row)? - decayed.broadcast_mul(&key)?.sum_keepdim(1)?)?;
            *state = (decayed + key.broadcast_mul(&error.broadcast_mul(&strengths.get(row)?)?)?)?;
            Ok(state.broadcast_mul(&queries.get(row)?)?.sum(1)?.flatten_all()?)
        })
    }
}
