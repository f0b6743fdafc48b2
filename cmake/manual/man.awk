function roff(text) {
    return "\\&" escape(text, "[-\\\\]", "\\")
}

function print_commands(    c, f, spelling) {
    for (c = 1; c <= commands; c++) {
        print ".SS " roff("portfire " name[c] " " synopsis[c])
        print roff(summary[c]) "."
        for (f = 1; f <= flags[c]; f++) {
            spelling = (letter[c, f] ? letter[c, f] ", " : "") long[c, f]
            print ".TP"
            print "\\fB" roff(spelling) "\\fR" (value[c, f] ? " \\fI" roff(value[c, f]) "\\fR" : "")
            print roff(help[c, f])
        }
    }
}

END {
    while ((getline line <template) > 0) {
        sub(/@VERSION@/, version, line)
        if (line == "@COMMANDS@") print_commands()
        else print line
    }
}
