function quoted(text) {
    return "'" escape(text, "['\\\\]", "\\") "'"
}

function argument(c, f) {
    if (kind[c, f] == "switch") return ""
    if (kind[c, f] == "choice") return " -x -a " quoted(choices(c, f))
    if (kind[c, f] == "file") return " -r -F"
    return kind[c, f] == "folder" ? " -x -a '(__fish_complete_directories)'" : " -x"
}

END {
    print "# Completion for portfire, generated from its help."
    print "complete -c portfire -f"
    for (c = 1; c <= commands; c++) {
        first = "complete -c portfire -n '__fish_use_subcommand; or __fish_seen_subcommand_from help'"
        print first " -a " name[c] " -d " quoted(summary[c])
        within = "complete -c portfire -n '__fish_seen_subcommand_from " name[c] "'"
        if (takes_model[c]) print within " -F"
        for (f = 1; f <= flags[c]; f++) {
            spellings = " -l " substr(long[c, f], 3) (letter[c, f] ? " -s " substr(letter[c, f], 2) : "")
            print within spellings argument(c, f) " -d " quoted(help[c, f])
        }
    }
}
