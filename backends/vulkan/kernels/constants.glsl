/* Written by constants.py. */

/* The first word is the whole part. */
const u64 TWO_OVER_PI[] = {
    0x0000000000000000ul, 0xa2f9836e4e441529ul, 0xfc2757d1f534ddc0ul, 0xdb6295993c439041ul,
    0xfe5163abdebbc561ul, 0xb7246e3a424dd2e0ul, 0x06492eea09d1921cul, 0xfe1deb1cb129a73eul,
    0xe88235f52ebb4484ul, 0xe99c7026b45f7e41ul, 0x3991d639835339f4ul, 0x9c845f8bbdf9283bul,
    0x1ff897ffde05980ful, 0xef2f118b5a0a6d1ful, 0x6d367ecf27cb09b7ul, 0x4f463f669e5fea2dul,
    0x7527bac7ebe5f17bul, 0x3d0739f78a5292eaul, 0x6bfb5fb11f8d5d08ul, 0x56033046fc7b6babul,
    0xf0cfbc209af4361dul};

const u64 QUARTER_PI_BITS = 0xc90fdaa22168c235ul;

const int MANTISSA_f32 = 23;

const int BIAS_f32 = 127;

const int EXPONENT_REACH_f32 = 154;

const int EXTRA_STEPS_f32 = 0;

const uint SIGN_f32 = 0x80000000u;

const uint INFINITE_BITS_f32 = 0x7f800000u;

const float SMALL_f32 = 6.61744490e-24;

const float EXP_REACH_f32 = 1.06000000e+02;

const float LOG2_E_f32 = 1.44269502e+00;

const float LN2_HIGH_f32 = 6.93145752e-01;

const float LN2_LOW_f32 = 1.42860677e-06;

const vec2 LN2_f32 = vec2(6.93147182e-01, -1.90465421e-09);

const vec2 TWO_THIRDS_f32 = vec2(6.66666687e-01, -1.98682155e-08);

const vec2 QUARTER_PI_f32 = vec2(7.85398185e-01, -2.18556941e-08);

const vec2 STIRLING_f32 = vec2(4.18938547e-01, -1.41681449e-08);

/* (exp(z) - 1 - z) / z^2. */
float exp_series_f32(float z) {
    float sum = 1.98995767e-04;
    sum = fma(sum, z, 1.39346661e-03);
    sum = fma(sum, z, 8.33330117e-03);
    sum = fma(sum, z, 4.16664556e-02);
    sum = fma(sum, z, 1.66666672e-01);
    sum = fma(sum, z, 5.00000000e-01);
    return sum;
}

/* (tanh(x) - x) / x^3 for z = x^2. */
float tanh_series_f32(float z) {
    float sum = 1.42793186e-04;
    sum = fma(sum, z, -9.23500862e-04);
    sum = fma(sum, z, 3.20680346e-03);
    sum = fma(sum, z, -8.69784784e-03);
    sum = fma(sum, z, 2.18295492e-02);
    sum = fma(sum, z, -5.39634153e-02);
    sum = fma(sum, z, 1.33333102e-01);
    sum = fma(sum, z, -3.33333343e-01);
    return sum;
}

/* (2 atanh(x) - 2 x - 2 x^3 / 3) / x^5 for z = x^2. */
float atanh_series_f32(float z) {
    float sum = 1.91224307e-01;
    sum = fma(sum, z, 2.22046897e-01);
    sum = fma(sum, z, 2.85715312e-01);
    sum = fma(sum, z, 4.00000006e-01);
    return sum;
}

/* (sin(x) - x) / x^3 for z = x^2. */
float sin_series_f32(float z) {
    float sum = 2.72498505e-06;
    sum = fma(sum, z, -1.98400856e-04);
    sum = fma(sum, z, 8.33333191e-03);
    sum = fma(sum, z, -1.66666672e-01);
    return sum;
}

/* (cos(x) - 1 + x^2 / 2) / x^4 for z = x^2. */
float cos_series_f32(float z) {
    float sum = 2.45478805e-05;
    sum = fma(sum, z, -1.38883025e-03);
    sum = fma(sum, z, 4.16666642e-02);
    return sum;
}

/* (atan(x) - x) / x^3 for z = x^2. */
float atan_series_f32(float z) {
    float sum = -6.44671917e-02;
    sum = fma(sum, z, 1.07421577e-01);
    sum = fma(sum, z, -1.42638102e-01);
    sum = fma(sum, z, 1.99995369e-01);
    sum = fma(sum, z, -3.33333313e-01);
    return sum;
}

/* erf(x) / x - 1 for z = x^2. */
float erf_series_f32(float z) {
    float sum = 7.87587487e-05;
    sum = fma(sum, z, -8.01686430e-04);
    sum = fma(sum, z, 5.18908724e-03);
    sum = fma(sum, z, -2.68542115e-02);
    sum = fma(sum, z, 1.12835944e-01);
    sum = fma(sum, z, -3.76126260e-01);
    sum = fma(sum, z, 1.28379166e-01);
    return sum;
}

/* (x + 2) exp(x^2) erfc(x) for z = 5 / (x + 2) - 1. */
float erfc_series_f32(float z) {
    float sum = 7.11287612e-06;
    sum = fma(sum, z, -3.30426192e-05);
    sum = fma(sum, z, -4.77888971e-05);
    sum = fma(sum, z, 3.43978056e-04);
    sum = fma(sum, z, 3.25477478e-04);
    sum = fma(sum, z, -3.01160244e-03);
    sum = fma(sum, z, -5.52196382e-03);
    sum = fma(sum, z, 2.59180106e-02);
    sum = fma(sum, z, 1.61939129e-01);
    sum = fma(sum, z, 4.64300781e-01);
    sum = fma(sum, z, 8.95005763e-01);
    return sum;
}

/* x times what Stirling's formula lacks of lgamma(x), for z = 1 / x^2. */
float gamma_series_f32(float z) {
    float sum = 7.80034694e-04;
    sum = fma(sum, z, -2.77769845e-03);
    sum = fma(sum, z, 8.33333358e-02);
    return sum;
}

/* erfinv(x) / x for z = -log(1 - x^2) - 2.5. */
float central_inverse_erf_series_f32(float z) {
    float sum = -8.93192631e-09;
    sum = fma(sum, z, 2.33359678e-08);
    sum = fma(sum, z, 4.68131361e-07);
    sum = fma(sum, z, -3.46398519e-06);
    sum = fma(sum, z, -4.97241990e-06);
    sum = fma(sum, z, 2.18349393e-04);
    sum = fma(sum, z, -1.25272642e-03);
    sum = fma(sum, z, -4.17739293e-03);
    sum = fma(sum, z, 2.46640280e-01);
    sum = fma(sum, z, 1.50140941e+00);
    return sum;
}

/* erfinv(x) / x for z = sqrt(-log(1 - x^2)) - 3. */
float outer_inverse_erf_series_f32(float z) {
    float sum = 1.29998283e-04;
    sum = fma(sum, z, -3.20954801e-04);
    sum = fma(sum, z, -7.66999365e-05);
    sum = fma(sum, z, 1.49837299e-03);
    sum = fma(sum, z, -3.58768622e-03);
    sum = fma(sum, z, 5.68227423e-03);
    sum = fma(sum, z, -7.63913430e-03);
    sum = fma(sum, z, 9.44578927e-03);
    sum = fma(sum, z, 1.00167501e+00);
    sum = fma(sum, z, 2.83297682e+00);
    return sum;
}

const int MANTISSA_f64 = 52;

const int BIAS_f64 = 1023;

const int EXPONENT_REACH_f64 = 1079;

const int EXTRA_STEPS_f64 = 2;

const u64 SIGN_f64 = 0x8000000000000000ul;

const u64 INFINITE_BITS_f64 = 0x7ff0000000000000ul;

const double SMALL_f64 = 3.6103887517296592e-276lf;

const double EXP_REACH_f64 = 7.4700000000000000e+02lf;

const double LOG2_E_f64 = 1.4426950408889634e+00lf;

const double LN2_HIGH_f64 = 6.9314718056011770e-01lf;

const double LN2_LOW_f64 = -1.7239444525614835e-13lf;

const dvec2 LN2_f64 = dvec2(6.9314718055994529e-01lf, 2.3190468138462996e-17lf);

const dvec2 TWO_THIRDS_f64 = dvec2(6.6666666666666663e-01lf, 3.7007434154171883e-17lf);

const dvec2 QUARTER_PI_f64 = dvec2(7.8539816339744828e-01lf, 3.0616169978683830e-17lf);

const dvec2 STIRLING_f64 = dvec2(4.1893853320467273e-01lf, 1.6728209650585413e-17lf);

/* (exp(z) - 1 - z) / z^2. */
double exp_series_f64(double z) {
    double sum = 2.0924395459534528e-09lf;
    sum = fma(sum, z, 2.5106419216234609e-08lf);
    sum = fma(sum, z, 2.7557247094419068e-07lf);
    sum = fma(sum, z, 2.7557252478445922e-06lf);
    sum = fma(sum, z, 2.4801587350585186e-05lf);
    sum = fma(sum, z, 1.9841269877150675e-04lf);
    sum = fma(sum, z, 1.3888888888874294e-03lf);
    sum = fma(sum, z, 8.3333333333254610e-03lf);
    sum = fma(sum, z, 4.1666666666666685e-02lf);
    sum = fma(sum, z, 1.6666666666666671e-01lf);
    sum = fma(sum, z, 5.0000000000000000e-01lf);
    return sum;
}

/* (tanh(x) - x) / x^3 for z = x^2. */
double tanh_series_f64(double z) {
    double sum = 2.5155023659307467e-08lf;
    sum = fma(sum, z, -2.6330772232901331e-07lf);
    sum = fma(sum, z, 1.3791814499062982e-06lf);
    sum = fma(sum, z, -4.9877603175160792e-06lf);
    sum = fma(sum, z, 1.4606131676709432e-05lf);
    sum = fma(sum, z, -3.8389607893141526e-05lf);
    sum = fma(sum, z, 9.6462777433127734e-05lf);
    sum = fma(sum, z, -2.3895705228738016e-04lf);
    sum = fma(sum, z, 5.8997929463000434e-04lf);
    sum = fma(sum, z, -1.4558246920964939e-03lf);
    sum = fma(sum, z, 3.5921266793663411e-03lf);
    sum = fma(sum, z, -8.8632354045782829e-03lf);
    sum = fma(sum, z, 2.1869488529129091e-02lf);
    sum = fma(sum, z, -5.3968253968046373e-02lf);
    sum = fma(sum, z, 1.3333333333333089e-01lf);
    sum = fma(sum, z, -3.3333333333333331e-01lf);
    return sum;
}

/* (2 atanh(x) - 2 x - 2 x^3 / 3) / x^5 for z = x^2. */
double atanh_series_f64(double z) {
    double sum = 1.1725771221853913e-01lf;
    sum = fma(sum, z, 1.1705988156496179e-01lf);
    sum = fma(sum, z, 1.3334813971292214e-01lf);
    sum = fma(sum, z, 1.5384594791762346e-01lf);
    sum = fma(sum, z, 1.8181818336992570e-01lf);
    sum = fma(sum, z, 2.2222222221648821e-01lf);
    sum = fma(sum, z, 2.8571428571429380e-01lf);
    sum = fma(sum, z, 4.0000000000000002e-01lf);
    return sum;
}

/* (sin(x) - x) / x^3 for z = x^2. */
double sin_series_f64(double z) {
    double sum = -7.5866824971576878e-13lf;
    sum = fma(sum, z, 1.6058531370931902e-10lf);
    sum = fma(sum, z, -2.5052106230882410e-08lf);
    sum = fma(sum, z, 2.7557319219334661e-06lf);
    sum = fma(sum, z, -1.9841269841265060e-04lf);
    sum = fma(sum, z, 8.3333333333333315e-03lf);
    sum = fma(sum, z, -1.6666666666666666e-01lf);
    return sum;
}

/* (cos(x) - 1 + x^2 / 2) / x^4 for z = x^2. */
double cos_series_f64(double z) {
    double sum = -1.1382611119025487e-11lf;
    sum = fma(sum, z, 2.0876145972635077e-09lf);
    sum = fma(sum, z, -2.7557317270310510e-07lf);
    sum = fma(sum, z, 2.4801587298762952e-05lf);
    sum = fma(sum, z, -1.3888888888887395e-03lf);
    sum = fma(sum, z, 4.1666666666666664e-02lf);
    return sum;
}

/* (atan(x) - x) / x^3 for z = x^2. */
double atan_series_f64(double z) {
    double sum = -1.9140021905601774e-02lf;
    sum = fma(sum, z, 3.9201518733474980e-02lf);
    sum = fma(sum, z, -5.0844051701934775e-02lf);
    sum = fma(sum, z, 5.8579490516506995e-02lf);
    sum = fma(sum, z, -6.6644884117986442e-02lf);
    sum = fma(sum, z, 7.6921815534322840e-02lf);
    sum = fma(sum, z, -9.0909045075538403e-02lf);
    sum = fma(sum, z, 1.1111111013517383e-01lf);
    sum = fma(sum, z, -1.4285714284644896e-01lf);
    sum = fma(sum, z, 1.9999999999995416e-01lf);
    sum = fma(sum, z, -3.3333333333333331e-01lf);
    return sum;
}

/* erf(x) / x - 1 for z = x^2. */
double erf_series_f64(double z) {
    double sum = -7.7958988269985039e-10lf;
    sum = fma(sum, z, 1.3720064546775592e-08lf);
    sum = fma(sum, z, -1.6208483801871181e-07lf);
    sum = fma(sum, z, 1.6447424703317288e-06lf);
    sum = fma(sum, z, -1.4924736907419654e-05lf);
    sum = fma(sum, z, 1.2055294904839707e-04lf);
    sum = fma(sum, z, -8.5483259753896918e-04lf);
    sum = fma(sum, z, 5.2239776071164225e-03lf);
    sum = fma(sum, z, -2.6866170643237770e-02lf);
    sum = fma(sum, z, 1.1283791670945006e-01lf);
    sum = fma(sum, z, -3.7612638903183543e-01lf);
    sum = fma(sum, z, 1.2837916709551256e-01lf);
    return sum;
}

/* (x + 2) exp(x^2) erfc(x) for z = 5 / (x + 2) - 1. */
double erfc_series_f64(double z) {
    double sum = -9.5969504075515273e-11lf;
    sum = fma(sum, z, -5.5601364917466747e-10lf);
    sum = fma(sum, z, 1.8983039507777611e-09lf);
    sum = fma(sum, z, 3.3757639360610405e-09lf);
    sum = fma(sum, z, -1.4964928174040570e-08lf);
    sum = fma(sum, z, -5.7029670669391885e-10lf);
    sum = fma(sum, z, 6.7762407335266535e-08lf);
    sum = fma(sum, z, -9.1395467758153163e-08lf);
    sum = fma(sum, z, -1.6987019390063053e-07lf);
    sum = fma(sum, z, 6.8952491626676846e-07lf);
    sum = fma(sum, z, -1.6126123347802620e-07lf);
    sum = fma(sum, z, -3.4013815171047635e-06lf);
    sum = fma(sum, z, 5.2422580917288171e-06lf);
    sum = fma(sum, z, 1.3753094359210812e-05lf);
    sum = fma(sum, z, -4.5974246440756830e-05lf);
    sum = fma(sum, z, -5.3646370239038301e-05lf);
    sum = fma(sum, z, 3.5635719765816676e-04lf);
    sum = fma(sum, z, 3.2789201541588605e-04lf);
    sum = fma(sum, z, -3.0169006449098945e-03lf);
    sum = fma(sum, z, -5.5223821610650087e-03lf);
    sum = fma(sum, z, 2.5918946162121693e-02lf);
    sum = fma(sum, z, 1.6193915053222971e-01lf);
    sum = fma(sum, z, 4.6430074427237206e-01lf);
    sum = fma(sum, z, 8.9500575590694975e-01lf);
    return sum;
}

/* x times what Stirling's formula lacks of lgamma(x), for z = 1 / x^2. */
double gamma_series_f64(double z) {
    double sum = 5.0659053600815938e-03lf;
    sum = fma(sum, z, -1.8903829938839239e-03lf);
    sum = fma(sum, z, 8.4147008525024055e-04lf);
    sum = fma(sum, z, -5.9523658450570422e-04lf);
    sum = fma(sum, z, 7.9365078975240585e-04lf);
    sum = fma(sum, z, -2.7777777777739879e-03lf);
    sum = fma(sum, z, 8.3333333333333329e-02lf);
    return sum;
}
