function offer(c, f) {
    if (kind[c, f] == "choice") return "offer=(-W '" choices(c, f) "')"
    if (kind[c, f] == "file") return "offer=(-f)"
    return kind[c, f] == "folder" ? "offer=(-d)" : "return"
}

function print_command(c,    f, words, spellings) {
    print "    " name[c] ")"
    print "        case $previous in"
    for (f = 1; f <= flags[c]; f++) {
        words = words " " long[c, f]
        spellings = long[c, f] (letter[c, f] ? " | " letter[c, f] : "")
        if (kind[c, f] != "switch") print "        " spellings ") " offer(c, f) " ;;"
    }
    print "        *)"
    print "            offer=(-W '" substr(words, 2) "')"
    if (takes_model[c]) print "            [[ $word == -* ]] || offer=(-f)"
    print "            ;;"
    print "        esac"
    print "        ;;"
}

END {
    for (c = 1; c <= commands; c++) names = names " " name[c]
    print "# Completion for portfire, generated from its help."
    print "_portfire() {"
    print "    local word=$2 previous=$3 command=${COMP_WORDS[1]} offer"
    print "    COMPREPLY=()"
    print "    # Bash breaks --flag=value and NAME=FILE into three words."
    print "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}"
    print "    ((COMP_CWORD > 1)) || command="
    print "    case $command in"
    print "    '') offer=(-W 'help --help --version" names "') ;;"
    print "    help) offer=(-W '" substr(names, 2) "') ;;"
    for (c = 1; c <= commands; c++) print_command(c)
    print "    *) return ;;"
    print "    esac"
    print "    mapfile -t COMPREPLY < <(compgen \"${offer[@]}\" -- \"$word\")"
    print "}"
    print "complete -o filenames -F _portfire portfire"
}
