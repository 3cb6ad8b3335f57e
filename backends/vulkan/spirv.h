/* Execution modes, which GLSL can name for only one width, added to the SPIR-V. */
#ifndef TENON_BACKENDS_VULKAN_SPIRV_H
#define TENON_BACKENDS_VULKAN_SPIRV_H

#include <stddef.h>
#include <stdint.h>

/* A copy of a valid module that asks for those of `float_modes` that concern its types. The caller
 * frees it; NULL when memory runs out. */
uint32_t *tn_vk_spirv_with_modes(const uint32_t *words, size_t count, uint32_t float_modes,
                                 size_t *out_count);

#endif
