output "install_script" {
  description = "A shell command that installs Launchpad. Run it as root on each new instance, before the runners start."
  value       = module.install.script
}

output "config" {
  description = "The launchpad.conf that it writes."
  value       = module.install.config
}

output "store" {
  description = "The container's URL, for launchpadctl adopt --store."
  value       = local.store
}
