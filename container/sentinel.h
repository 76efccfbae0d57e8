/* The sentinel, which a keeper starts in a container. See terraform/sentinel_link.h. */
#pragma once

int sentinel_main(void);
