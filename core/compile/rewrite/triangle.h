/* What the compiler can tell of a value that depends on no input: that it is one number, or one
 * number for the keys up to a query's own place and another for the later keys. */
#ifndef TENON_CORE_COMPILE_REWRITE_TRIANGLE_H
#define TENON_CORE_COMPILE_REWRITE_TRIANGLE_H

#include "core/compile/rewrite/frame.h"

/* True and false are 1 and 0. */
typedef struct tn_triangle {
    double earlier;
    double later;
} tn_triangle;

/* `places` has the digits that are a query's place, and then those of a key. */
bool tn_find_triangle(tn_framed x, const tn_frame places[2], tn_triangle *out_triangle);

/* The number that all elements of the value are, even if ops compute it from constants, or NaN. */
double tn_uniform_number(tn_value value);

/* The nearest number of that type. */
double tn_rounded(tn_dtype dtype, double number);

#endif
