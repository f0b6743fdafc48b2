# Reads `portfire --version` and each command's help, for the END of another script to print.
# Command c, from 1 to `commands`, has name[c], synopsis[c], summary[c], takes_model[c] and flags[c].
# Its flag f has letter[c, f], long[c, f], value[c, f], kind[c, f] and help[c, f].

function kind_of(word) {
    if (word == "") return "switch"
    if (word ~ /FILE|\.so/) return "file"
    if (word ~ /DIR/) return "folder"
    return word ~ /^[a-z0-9|]+$/ ? "choice" : "text"
}

function choices(c, f,    words) {
    words = value[c, f]
    gsub(/\|/, " ", words)
    return words
}

# Puts `mark` before each character that matches the pattern.
function escape(text, pattern, mark,    i, character, result) {
    for (i = 1; i <= length(text); i++) {
        character = substr(text, i, 1)
        result = result (character ~ pattern ? mark : "") character
    }
    return result
}

# Removes what matches at the start of `rest`, and the spaces after it, and gives the match.
function take(pattern,    found) {
    if (!match(rest, pattern)) return ""
    found = substr(rest, 1, RLENGTH)
    rest = substr(rest, RLENGTH + 1)
    gsub(/^ +|[ ,]+$/, "", found)
    return found
}

NR == 1 { version = $2; next }

/^usage: portfire / {
    c = ++commands
    name[c] = $3
    rest = $0
    take("^usage: portfire [^ ]+ *")
    synopsis[c] = rest
    takes_model[c] = rest ~ /MODEL/
    next
}

/^ +-/ {
    f = ++flags[c]
    rest = $0
    letter[c, f] = take("^ +-[A-Za-z],")
    long[c, f] = take("^ +--[^ ]+")
    value[c, f] = take("^ [^ ]+")
    kind[c, f] = kind_of(value[c, f])
    take("^ +")
    help[c, f] = rest
    next
}

NF && summary[c] == "" { summary[c] = substr($0, 1, length($0) - 1) }
