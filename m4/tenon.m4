# TENON_FEATURE(CONDITIONAL, LABEL, REASON)
# Sets the conditional WITH_CONDITIONAL if REASON is empty, and adds a line to the summary.
AC_DEFUN([TENON_FEATURE], [
tenon_reason="$3"
AM_CONDITIONAL([WITH_$1], [test -z "$tenon_reason"])
AS_IF([test -z "$tenon_reason"], [tenon_state=yes], [tenon_state="no: $tenon_reason"])
tenon_summary="$tenon_summary
`printf '  %-22s %s' '$2' "$tenon_state"`"
])

# TENON_EXPAND(VARIABLE, DIRECTORY)
# Stores an installation directory with every variable in it expanded.
AC_DEFUN([TENON_EXPAND], [
$1=`test "x$prefix" = xNONE && prefix=$ac_default_prefix
    test "x$exec_prefix" = xNONE && exec_prefix=$prefix
    eval "tenon_path=\"$2\""
    eval "echo \"$tenon_path\""`
])
