/* Mathematical functions: the common ones on arrays of floats, without branches so that they
 * vectorize, and in double precision those of libdevice that the C library lacks. */

DEFINE_BITCAST(double_from, u64, double)
DEFINE_BITCAST(bits_of, double, u64)

/* Adding this rounds to an integer and leaves it in the low bits. */
static const double ROUNDER = 0x1.8p52;

#define ON_ARRAY(name, expression) \
    void name(const float *restrict in, float *restrict out, i64 count) { \
        for (i64 at = 0; at < count; at++) { \
            double x = in[at]; \
            out[at] = (expression); \
        } \
    }

/* ln x = e ln 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor of sqrt 2 of 1. */
INLINE double logarithm(double x, double scale, double per_octave) {
    u64 shifted = bits_of(x) + (bits_of(1.0) - bits_of(M_SQRT1_2));
    double octaves = double_from(bits_of(ROUNDER) + (shifted >> 52)) - (ROUNDER + 1023);
    double m = double_from((shifted & ((1ULL << 52) - 1)) + bits_of(M_SQRT1_2));
    double s = (m - 1) / (m + 1), q = s * s;
    double series = 2 + q * (2. / 3 + q * (2. / 5 + q * (2. / 7 + q * (2. / 9 + q * (2. / 11)))));
    double result = octaves * per_octave + s * series * scale;
    return x > 0 ? (x < INFINITY ? result : x) : x == 0 ? -INFINITY : NAN;
}

/* e^x - 1 for |x| < 700. */
INLINE double exp_minus_one(double x) {
    double rounded = x * M_LOG2E + ROUNDER, r = x - (rounded - ROUNDER) * M_LN2;
    double series =
        1. / 120 + r * (1. / 720 + r * (1. / 5040 + r * (1. / 40320 + r * (1. / 362880))));
    series = r + r * r * (.5 + r * (1. / 6 + r * (1. / 24 + r * series)));
    double power = double_from((bits_of(rounded) + 1023) << 52);
    return series * power + (power - 1);
}

INLINE double hyperbolic_tangent(double x) {
    double grown = exp_minus_one(2 * (fabs(x) > 20 ? 20 : fabs(x)));
    return copysign(grown / (grown + 2), x);
}

/* erf(x) / x on [0, 4] as a polynomial in x^2 / 8 - 1: a Chebyshev fit, to 5e-10. */
INLINE double error_function(double x) {
    static const double terms[] = {
        9.73520007659965e-05,    -0.00024670882092574865, 0.00015834107300282806,
        -0.00032430259978044563, 0.001438018212004459,    -0.002911838964610578,
        0.004746829437878563,    -0.00838207417292872,    0.014397568174547584,
        -0.022563597686353548,   0.03304758580537245,     -0.04574400173531691,
        0.05988893544246587,     -0.07473053609799704,    0.09020883404947633,
        -0.10771028937936797,    0.13167512178022456,     -0.17657623587308335,
        0.3535309956188323,
    };
    double near = fabs(x) > 4 ? copysign(4, x) : x, t = near * near / 8 - 1, sum = 0;
#pragma GCC unroll 19
    for (int term = 0; term < 19; term++) sum = sum * t + terms[term];
    return near * sum;
}

/* sin(x + quarters * pi / 2) for moderate x. */
INLINE double sine(double x, u64 quarters) {
    double rounded = x * M_2_PI + ROUNDER, quadrants = rounded - ROUNDER;
    double r = (x - quadrants * 0x1.921fb544p0) - quadrants * 0x1.0b4611a626331p-34, q = r * r;
    double odd =
        r * (1 - q * (1. / 6 -
                      q * (1. / 120 - q * (1. / 5040 - q * (1. / 362880 - q * (1. / 39916800))))));
    double even =
        1 - q * (.5 - q * (1. / 24 - q * (1. / 720 - q * (1. / 40320 - q * (1. / 3628800)))));
    quarters += bits_of(rounded);
    return double_from(bits_of(quarters & 1 ? even : odd) ^ (quarters & 2) << 62);
}

ON_ARRAY(tw_floats_log, logarithm(x, 1, M_LN2))
ON_ARRAY(tw_floats_log2, logarithm(x, M_LOG2E, 1))
ON_ARRAY(tw_floats_log1p, fabs(x) < 1e-5 ? x * (1 - x / 2) : logarithm(1 + x, 1, M_LN2))
ON_ARRAY(tw_floats_expm1, x == 0 ? x : exp_minus_one(fabs(x) > 100 ? copysign(100, x) : x))
ON_ARRAY(tw_floats_tanh, hyperbolic_tangent(x))
ON_ARRAY(tw_floats_erf, error_function(x))

static void sines(const float *restrict in, float *restrict out, i64 count, u64 quarters) {
    int large = 0;
    for (i64 at = 0; at < count; at++)
        out[at] = sine(in[at], quarters), large |= fabsf(in[at]) > 1e6f;
    for (i64 at = 0; large && at < count; at++) out[at] = quarters ? cos(in[at]) : sin(in[at]);
}

void tw_floats_sin(const float *in, float *out, i64 count) { sines(in, out, count, 0); }
void tw_floats_cos(const float *in, float *out, i64 count) { sines(in, out, count, 1); }

double tw_sinpi(double x) {
    double r = remainder(x, 2);
    return r == rint(r) ? copysign(0, x) : sin(M_PI * (fabs(r) > .5 ? copysign(1, r) - r : r));
}

double tw_cospi(double x) { return sin(M_PI * (.5 - fabs(remainder(x, 2)))); }
double tw_rcbrt(double x) { return 1 / cbrt(x); }
double tw_rcp64h(double x) {
    return double_from(bits_of(1 / double_from(bits_of(x) >> 32 << 32)) >> 32 << 32);
}
double tw_rhypot(double x, double y) { return 1 / hypot(x, y); }
double tw_norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
double tw_norm4d(double x, double y, double z, double w) { return hypot(hypot(x, y), hypot(z, w)); }
double tw_rnorm3d(double x, double y, double z) { return 1 / tw_norm3d(x, y, z); }
double tw_rnorm4d(double x, double y, double z, double w) { return 1 / tw_norm4d(x, y, z, w); }
double tw_powi(double x, i32 n) { return pow(x, n); }
double tw_normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }

double tw_erfcx(double x) {
    if (!(x > 100)) return expl((long double)x * x) * erfcl(x);
    double q = 1 / (2 * x * x);
    return (1 - q * (1 - 3 * q * (1 - 5 * q * (1 - 7 * q)))) * M_2_SQRTPI / 2 / x;
}

/* Newton's method on log erfc, which is concave, from a start on the far side of the root. */
double tw_erfcinv(double y) {
    if (y > 1) return -tw_erfcinv(2 - y);
    if (!(y > 0)) return y == 0 ? INFINITY : NAN;
    double x = sqrt(-log(y));
    for (int round = 0; round < 8; round++) {
        double scaled = tw_erfcx(x);
        x += (log(scaled) - x * x - log(y)) * scaled / M_2_SQRTPI;
    }
    return x;
}

double tw_erfinv(double y) {
    if (!(fabs(y) <= .5)) return copysign(1, y) * tw_erfcinv(1 - fabs(y));
    double x = y / M_2_SQRTPI;
    for (int round = 0; round < 4; round++) x -= (erf(x) - y) * exp(x * x) / M_2_SQRTPI;
    return x;
}

double tw_normcdfinv(double p) { return -M_SQRT2 * tw_erfcinv(2 * p); }

/* The modified Bessel function I_order, by its power series, whose terms are all positive. */
static double bessel(double x, int order) {
    if (!(fabs(x) < 720)) return order ? x * INFINITY : fabs(x) * INFINITY;
    long double term = order ? x / 2 : 1, sum = term;
    for (int k = 1; fabsl(term) > fabsl(sum) * 1e-19L; k++)
        sum += term *= (long double)x * x / (4 * k * (k + order));
    return sum;
}

double tw_cyl_bessel_i0(double x) { return bessel(x, 0); }
double tw_cyl_bessel_i1(double x) { return bessel(x, 1); }

/* An operation of Rounded, rounded to nearest, toward zero, down or up. */
#define DEFINE_ROUNDED(name, type, root, fused) \
    type name(i64 operation, i64 mode, double x, double y, double z, i64 integer) { \
        static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}; \
        volatile double wide = x; \
        volatile i64 whole = integer; \
        volatile type a = x, b = y, c = z, result; \
        fesetround(modes[mode]); \
        switch (operation) { \
        case ROUND_ADD: result = a + b; break; \
        case ROUND_SUB: result = a - b; break; \
        case ROUND_MUL: result = a * b; break; \
        case ROUND_DIV: result = a / b; break; \
        case ROUND_RCP: result = 1 / a; break; \
        case ROUND_SQRT: result = root(a); break; \
        case ROUND_FMA: result = fused(a, b, c); break; \
        case ROUND_COPY: result = wide; break; \
        case ROUND_SIGNED: result = whole; break; \
        default: result = (u64)whole; \
        } \
        fesetround(FE_TONEAREST); \
        return result; \
    }

DEFINE_ROUNDED(tw_rounded_float, float, sqrtf, fmaf)
DEFINE_ROUNDED(tw_rounded_double, double, sqrt, fma)
