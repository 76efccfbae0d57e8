# Nothing here may depend on scale_set_id: the script is part of that scale set.
locals {
  endpoint = trimsuffix(var.blob_endpoint, "/")
  store    = "${local.endpoint}/${var.container_name}"
  own_settings = merge(
    { fleet = merge(
      { store = local.store, isolate_identity = tostring(var.isolate_identity) },
      var.spare ? { spare = "true" } : {},
      var.roll_on_new_image ? { roll_on_new_image = "true" } : {},
    ) },
    var.client_id == null ? {} : { azure = { client_id = var.client_id } },
    { for name in var.state_containers : "state ${name}" => { url = "${local.endpoint}/${name}" } },
  )
  config = join("\n", [
    for section in setunion(keys(local.own_settings), keys(var.settings)) : join("", concat(
      ["[${section}]\n"],
      [for key, value in merge(try(local.own_settings[section], {}), try(var.settings[section], {})) : "${key} = ${value}\n"],
    ))
  ])

  packages = regexall("(?P<sum>[0-9a-fA-F]{64})\\s+\\*?launchpad_(?P<version>[0-9][A-Za-z0-9.+~-]*)_(?P<arch>amd64|arm64)\\.deb", var.checksums)
  sums     = { for package in local.packages : package.arch => lower(package.sum) }
  program  = <<-END
    url='${trimsuffix(var.release_url, "/")}'
    version='${local.packages[0].version}'
    sha256_amd64='${lookup(local.sums, "amd64", "")}'
    sha256_arm64='${lookup(local.sums, "arm64", "")}'
    config_base64='${base64encode(local.config)}'
    ${file("${path.module}/install.sh")}
  END

  # Runners without Launchpad can still apply the fix, unless they would get an identity that is meant to be closed to them.
  # A spare is there to fail.
  on_failure     = var.isolate_identity || var.spare ? "exit 1" : "echo 'Launchpad is not installed. The runners start without it.' >&2"
  install_script = "sh -c '${replace(replace(local.program, "\r", ""), "'", "'\\''")}' </dev/null || ${local.on_failure}\n"
}
