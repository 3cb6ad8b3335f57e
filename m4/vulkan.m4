# TENON_VULKAN
# Finds the Vulkan headers and glslang. The loader is opened at run time, so it is not linked.
AC_DEFUN([TENON_VULKAN], [
AC_ARG_WITH([vulkan],
  [AS_HELP_STRING([--with-vulkan=DIR], [take the Vulkan headers and glslang from DIR])],
  [], [with_vulkan=yes])
tenon_why=
tenon_vulkan_path=
AS_CASE([$with_vulkan],
  [no], [tenon_why="turned off"],
  [yes], [],
  [VULKAN_CFLAGS="-isystem $with_vulkan/include"
   tenon_vulkan_path="-L$with_vulkan/lib -Wl,-rpath,$with_vulkan/lib"])

tenon_saved_CPPFLAGS=$CPPFLAGS
tenon_saved_LIBS=$LIBS
CPPFLAGS="$CPPFLAGS $VULKAN_CFLAGS"
AS_IF([test -z "$tenon_why"],
  [AC_CHECK_DECL([VK_EXT_shader_atomic_float], [],
     [tenon_why="the Vulkan headers were not found"], [#include <vulkan/vulkan.h>])])

# glslang is one library from version 15 on. Before, it is several, most often static, which are
# listed so that each precedes those it needs.
AS_IF([test -z "$tenon_why"], [
  AC_MSG_CHECKING([for glslang])
  tenon_why="glslang 12 or later was not found"
  tenon_tools="-lSPIRV-Tools-opt -lSPIRV-Tools -lstdc++"
  tenon_parts="-lglslang -lSPIRV -lMachineIndependent -lGenericCodeGen -lOSDependent"
  for tenon_libs in "-lglslang" "-lglslang -lSPIRV" "-lglslang $tenon_tools" \
      "$tenon_parts $tenon_tools" "$tenon_parts -lOGLCompiler $tenon_tools"; do
    VULKAN_LIBS="$tenon_vulkan_path -lglslang-default-resource-limits $tenon_libs -lm"
    LIBS="$VULKAN_LIBS -pthread $tenon_saved_LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[
#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <glslang/build_info.h>]], [[
glslang_initialize_process();
glslang_program_SPIRV_generate_with_options(0, GLSLANG_STAGE_COMPUTE, 0);
return !glslang_default_resource();]])], [tenon_why=; break])
  done
  AS_IF([test -z "$tenon_why"], [AC_MSG_RESULT([$tenon_libs])], [AC_MSG_RESULT([no])])])

tenon_matrix_why=$tenon_why
AS_IF([test -z "$tenon_why"], [AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[
#include <glslang/build_info.h>
#include <vulkan/vulkan.h>]], [[
_Static_assert(GLSLANG_VERSION_MAJOR >= 13 && VK_KHR_cooperative_matrix, "too old");]])],
  [], [tenon_matrix_why="they need glslang 13 and Vulkan headers 1.3.255"])])
CPPFLAGS=$tenon_saved_CPPFLAGS
LIBS=$tenon_saved_LIBS

AC_PATH_PROG([SPIRV_VAL], [spirv-val], [spirv-val], [$with_vulkan/bin$PATH_SEPARATOR$PATH])
AC_SUBST([VULKAN_CFLAGS])
AC_SUBST([VULKAN_LIBS])
TENON_FEATURE([VULKAN], [vulkan backend], [$tenon_why])
TENON_FEATURE([VULKAN_MATRICES], [  cooperative matrices], [$tenon_matrix_why])
])
