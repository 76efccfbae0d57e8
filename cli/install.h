/* The script that installs a release on an instance. */
#pragma once

#include "base/http.h"

typedef struct {
    char *url, *version;
    char *amd64, *arm64; /* the packages' SHA-256 */
} Release;

/* `url` is the packages' folder. Their checksums come from SHA256SUMS there, unless `sums_file` is set. */
MUST_USE bool release_find(const char *url, const char *sums_file, Release *release, Error *error);
/* With `config` NULL, the instance keeps its own. */
char *release_install_script(const Release *release, const char *config);
void release_clear(Release *release);
