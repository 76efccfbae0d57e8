complete -c launchpadctl -n __fish_use_subcommand -f
complete -c launchpadctl -a '(launchpadctl --complete (commandline -opc)[2..] 2>/dev/null)'
