# Writes the Nth C listing of each page to FOLDER/PAGE-N.inc, for the tests to compile. A listing
# that starts with functions gives those in PAGE-N-functions.inc.
FNR == 1 {
    page = FILENAME
    sub(/.*\//, "", page)
    sub(/\.md$/, "", page)
    number = 0
}

$0 == "```c" {
    name = folder "/" page "-" ++number
    inside = 1
    next
}

inside && $0 == "```" {
    inside = 0
}

inside {
    in_function = in_function || /^static /
    print >(name (in_function ? "-functions" : "") ".inc")
    in_function = in_function && $0 != "}"
}
