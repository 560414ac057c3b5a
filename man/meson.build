scdoc = find_program('scdoc', required: false)

pages = run_command('sh', '-c', 'ls *.scd | sed s/.scd$//', check: true).stdout().split()

if scdoc.found()
    foreach page : pages
        custom_target(
            page,
            input: page + '.scd',
            output: page,
            command: scdoc,
            feed: true,
            capture: true,
            install: true,
            install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
        )
    endforeach
endif
