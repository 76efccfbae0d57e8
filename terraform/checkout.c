#include "terraform/checkout.h"

#include "base/file.h"

#include <git2.h>

/* Starting libgit2 takes longer than this. */
static bool is_in_checkout(const char *folder) {
    AUTO_FREE char *path = realpath(folder, NULL);
    for (char *end = path ? path + strlen(path) : NULL; end; end = strrchr(path, '/')) {
        *end = '\0';
        AUTO_FREE char *marker = xasprintf("%s/.git", path);
        if (file_exists(marker))
            return true;
    }
    return false;
}

void checkout_open(const char *folder, Checkout *checkout) {
    git_oid head;
    *checkout = (Checkout){0};
    if (!is_in_checkout(folder) || git_libgit2_init() < 0)
        return;
    if (git_repository_open_ext(&checkout->repository, folder, GIT_REPOSITORY_OPEN_CROSS_FS, NULL) == 0 &&
        git_reference_name_to_id(&head, checkout->repository, "HEAD") == 0)
        git_oid_tostr(checkout->commit, sizeof(checkout->commit), &head);
    else
        checkout_close(checkout);
}

static int on_change(const char *path, unsigned status, void *context) {
    return status != GIT_STATUS_WT_NEW || text_ends(path, ".tf") || text_ends(path, ".tofu") ||
           text_ends(path, ".tf.json");
}

bool checkout_is_clean(const Checkout *checkout) {
    git_status_options options = {GIT_STATUS_OPTIONS_VERSION, .flags = GIT_STATUS_OPT_INCLUDE_UNTRACKED};
    return checkout->repository &&
           git_status_foreach_ext(checkout->repository, &options, on_change, NULL) == 0;
}

void checkout_ancestors(const Checkout *checkout, const char *commit, size_t limit, List *ancestors) {
    AUTO_JSON json_t *seen = json_object();
    size_t first = ancestors->count;
    for (size_t next = first; checkout->repository && commit;
         commit = next < ancestors->count ? ancestors->items[next++] : NULL) {
        git_oid id;
        git_commit *found = NULL;
        if (git_oid_fromstr(&id, commit) != 0 || git_commit_lookup(&found, checkout->repository, &id) != 0)
            continue;
        for (unsigned i = 0; i < git_commit_parentcount(found) && ancestors->count - first < limit; i++) {
            const char *parent = git_oid_tostr_s(git_commit_parent_id(found, i));
            if (!json_object_get(seen, parent))
                list_add(ancestors, parent);
            json_put_flag(seen, parent, true);
        }
        git_commit_free(found);
    }
}

void checkout_close(Checkout *checkout) {
    git_repository_free(checkout->repository);
    *checkout = (Checkout){0};
}
