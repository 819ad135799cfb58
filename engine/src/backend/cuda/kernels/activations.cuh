// Functions of one activation.

DEVICE float sigmoid(float x) { return __fdividef(1, 1 + fast_exp2(-x * LOG2_E)); }

DEVICE float silu(float x) { return x * sigmoid(x); }

DEVICE float gelu(float x) { return x * sigmoid(1.59576912f * (x + 0.044715f * x * x * x)); }

// As `ActivationFunction` in `elements.rs`.
struct ActivationFunction {
    enum { SCALED, CAPPED, SIGMOID, SILU, GELU } kind;
    float by;

    DEVICE float operator()(float x) const {
        switch (kind) {
            case SCALED:
                return x * by;
            case CAPPED:
                return by * tanhf(x / by);
            case SIGMOID:
                return sigmoid(x);
            case SILU:
                return silu(x);
            default:
                return gelu(x);
        }
    }
};

// As `Activator` in `elements.rs`. The first two kinds have no gate.
struct Activator {
    enum { SQUARED_RELU, GELU, GELU_GATED, GATED, CLAMPED } kind;
    float steepness, limit;

    DEVICE float operator()(float gate, float up) const {
        switch (kind) {
            case SQUARED_RELU:
                return fmaxf(up, 0) * up;
            case GELU:
                return gelu(up);
            case GELU_GATED:
                return gelu(gate) * up;
            case GATED:
                return silu(gate) * up;
            default:
                gate = fminf(gate, limit);
                return gate * sigmoid(steepness * gate) * (fminf(fmaxf(up, -limit), limit) + 1);
        }
    }
};
