/* GitHub's REST API, for one repository. */
#pragma once

#include "base/http.h"
#include "base/json.h"

typedef struct {
    const char *api_url, *repository;
    const char *app_id, *app_key_file; /* only for the two functions of an App */
} GithubAccess;

/* POSTs `body`, or GETs if it is NULL. ERROR_REFUSED if GitHub finds the request invalid. */
json_t *github_ask(Http *http, const GithubAccess *access, const char *token, const char *path,
                   const json_t *body, Error *error);
char *github_app_jwt(const GithubAccess *access, Millis now, Error *error);
/* An installation token for one kind of thing, in this repository alone. */
char *github_app_token(Http *http, const GithubAccess *access, Millis now, const char *permission,
                       const char *level, Error *error);
