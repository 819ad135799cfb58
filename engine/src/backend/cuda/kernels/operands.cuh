// Activations on their way into a product.

DEVICE u16 to_operand(float value) { return pack<OPERAND>(value, 0); }

// silu(gate) × up
DEVICE u16 gated(float gate, float up) {
    return to_operand(__fdividef(gate, 1 + fast_exp2(-gate * LOG2_E)) * up);
}
