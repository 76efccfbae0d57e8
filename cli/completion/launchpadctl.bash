# shellcheck shell=bash
_launchpadctl() {
    local word=${COMP_WORDS[COMP_CWORD]} choices
    choices=$("$1" --complete "${COMP_WORDS[@]:1:COMP_CWORD-1}" 2>/dev/null)
    # Options are offered after a dash. Otherwise the word may be a file.
    [[ $word == -* || $choices != -* ]] || choices=
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _launchpadctl launchpadctl
