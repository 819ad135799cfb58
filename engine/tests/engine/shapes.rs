//! What the cache is told about a model, against sizes worked out from the fixtures' configurations, and what
//! it may ask of the engine.

use reprise_engine::{Batch, CachePool, Device, PAGE_TOKENS, PageId};

use crate::load;

#[test]
fn window_layers_have_their_own_pages_and_only_the_experts_used_count_as_work() {
    let shape = load("gpt-oss", Device::Reference, 1).shape();
    let two_layers = 2 * PAGE_TOKENS * (2 * 2 * 24) * size_of::<f32>();
    assert_eq!((shape.page_bytes, shape.window_page_bytes), (two_layers, two_layers));
    assert_eq!((shape.window, shape.state_bytes), (100, 0));
    let (attention, router, expert) = (64 * (6 + 2 + 2 + 6) * 24, 64 * 5, 3 * 64 * 32);
    assert_eq!(shape.multiply_adds_per_token, 4 * (attention + router + 3 * expert));
}

#[test]
fn a_state_holds_each_mamba_layer_with_its_convolution() {
    let shape = load("nemotron-h-moe", "cpu".parse().unwrap(), 1).shape();
    let (heads, tail) = (4 * 80 * 10, 2 * (4 * 80 + 2 * 4 * 10));
    assert_eq!(shape.state_bytes, 2 * (heads + tail) * size_of::<f32>());
    assert_eq!((shape.window, shape.window_page_bytes), (0, 0));
}

#[test]
fn layers_that_borrow_keys_and_values_take_no_room_in_a_page() {
    let shape = load("gemma4-2", Device::Reference, 1).shape();
    let layer = |head_size: usize| PAGE_TOKENS * 2 * head_size * size_of::<f32>();
    assert_eq!((shape.page_bytes, shape.window_page_bytes), (layer(16), 2 * layer(8)));
}

#[test]
fn a_window_that_is_switched_off_or_spans_the_context_is_no_window() {
    for model in ["qwen2-2", "mistral-2", "phi3-2", "phi3-2-gguf/f16.gguf"] {
        assert_eq!(load(model, Device::Reference, 1).shape().window, 0, "{model}");
    }
}

#[test]
fn a_batch_that_writes_an_item_twice_is_refused() {
    for (model, pool) in
        [("llama", CachePool::Pages), ("gpt-oss", CachePool::WindowPages), ("jamba", CachePool::States)]
    {
        let mut batch = Batch::default();
        for sequence in 0..2 {
            let id = |own| PageId(if own == pool { 0 } else { sequence });
            batch.push(&[1, 2], 0, [id(CachePool::Pages)], 1);
            batch.set_window_pages(0, [id(CachePool::WindowPages)]);
            batch.set_state(id(CachePool::States));
        }
        let forward = || load(model, "cpu".parse().unwrap(), 1).forward(&batch).is_ok();
        let refusal = std::panic::catch_unwind(forward).unwrap_err().downcast::<String>().unwrap();
        assert_eq!(*refusal, format!("a batch writes an item of {pool:?} twice"));
    }
}
