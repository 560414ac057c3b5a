# Each shell, the name that it looks for, and where.
foreach shell : [
    ['bash', 'tensormount', 'bash-completion/completions'],
    ['zsh', '_tensormount', 'zsh/site-functions'],
    ['fish', 'tensormount.fish', 'fish/vendor_completions.d'],
]
    install_data(
        'tensormount.' + shell[0],
        rename: shell[1],
        install_dir: get_option('datadir') / shell[2],
    )
endforeach
