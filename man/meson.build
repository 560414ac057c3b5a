scdoc = find_program('scdoc', required: false)

pages = [
    'tensormount-architecture.7',
    'tensormount-checkpoints.7',
    'tensormount-computed.7',
    'tensormount-daemon.7',
    'tensormount-delta.5',
    'tensormount-folders.7',
    'tensormount-follow.7',
    'tensormount-formats.7',
    'tensormount-history.7',
    'tensormount-json.5',
    'tensormount-overlay.5',
    'tensormount-performance.7',
    'tensormount-planes.5',
    'tensormount-remote.7',
    'tensormount-store.5',
    'tensormount-views.7',
    'tensormount.1',
    'tensormount.5',
]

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
