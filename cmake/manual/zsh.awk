function quoted(text) {
    return "\"" escape(text, "[\"$`\\\\]", "\\") "\""
}

function action(c, f) {
    if (kind[c, f] == "choice") return "(" choices(c, f) ")"
    if (kind[c, f] == "file") return "_files"
    return kind[c, f] == "folder" ? "_files -/" : " "
}

function print_flag(c, f, spelling,    spec) {
    spec = (help[c, f] ~ /repeatable/ ? "*" : "") spelling "[" escape(help[c, f], "[][]", "\\") "]"
    if (kind[c, f] != "switch") spec = spec ":" escape(value[c, f], ":", "\\") ":" action(c, f)
    printf " \\\n        %s", quoted(spec)
}

END {
    print "#compdef portfire"
    print "# Generated from the command's help."
    print "local -a subcommands=("
    for (c = 1; c <= commands; c++) print "    " quoted(name[c] ":" summary[c])
    print ")"
    print "if ((CURRENT == 2)) || [[ $words[2] == help ]]; then"
    print "    _describe command subcommands"
    print "    return"
    print "fi"
    print "shift words"
    print "((CURRENT--))"
    print "case $words[1] in"
    for (c = 1; c <= commands; c++) {
        printf "%s)\n    _arguments -S%s", name[c], takes_model[c] ? " '1:model:_files'" : ""
        for (f = 1; f <= flags[c]; f++) {
            print_flag(c, f, long[c, f] (kind[c, f] == "switch" ? "" : "="))
            if (letter[c, f]) print_flag(c, f, letter[c, f])
        }
        print "\n    ;;"
    }
    print "esac"
}
