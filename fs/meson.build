fs_sources = files(
    'cli/command.c',
    'cli/copy.c',
    'cli/diff.c',
    'cli/help.c',
    'cli/invocation.c',
    'cli/ls.c',
    'cli/main.c',
    'cli/mount.c',
    'cli/options.c',
    'cli/progress_bar.c',
    'cli/put.c',
    'cli/report.c',
    'cli/secrets.c',
    'cli/stats.c',
    'cli/table.c',
    'cli/upkeep.c',
    'cli/verify.c',
    'daemon/background.c',
    'daemon/caching.c',
    'daemon/compat/protocol.c',
    'daemon/compat/request_polling.c',
    'daemon/confinement.c',
    'daemon/daemon.c',
    'daemon/invalidation.c',
    'daemon/landlock.c',
    'daemon/libfuse.c',
    'daemon/mounter.c',
    'daemon/passthrough.c',
    'daemon/preflight.c',
    'daemon/proc.c',
    'daemon/reflinks.c',
    'daemon/reply.c',
    'daemon/requests.c',
    'daemon/service.c',
    'messages.c',
    'mounts.c',
    'terminal.c',
)

fuse = dependency('fuse3', version: '>=3.10')
fs_arguments = [
    '-DFUSE_USE_VERSION=' + (fuse.version().version_compare('>=3.12') ? '312' : '35'),
    '-DTMT_VERSION="@0@"'.format(meson.project_version()),
]
if cc.has_function('fuse_session_custom_io', dependencies: fuse)
    fs_arguments += '-DHAVE_FUSE_CUSTOM_IO'
endif
