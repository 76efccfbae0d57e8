# Needs no provider, so it is quick. The harness adds the backend.
variable "revision" { default = "v1" }

# A file that "gated" waits for; it announces itself in "<gate>.reached".
variable "gate" { default = "" }
variable "exit_code" { default = 0 }

resource "terraform_data" "first" {
  input            = var.revision
  triggers_replace = var.revision
}

resource "terraform_data" "gated" {
  input            = var.revision
  triggers_replace = var.revision

  provisioner "local-exec" {
    environment = { GATE = var.gate }
    command     = <<-END
      if [ -n "$GATE" ]; then
        touch "$GATE.reached"
        until [ -e "$GATE" ]; do sleep 0.05; done
      fi
      exit ${var.exit_code}
    END
  }

  depends_on = [terraform_data.first]
}
