---
# Plan, approve, apply. The fields are those of AWX's API, and the project and the inventory are as in job-templates.yml.
job_templates:
  - name: GPU fleet - plan
    description: Prints the change ticket, and publishes each cluster's plan. Use the account gpuops-fleet-read.
    playbook: converge.yml
    job_type: check
    diff_mode: true
    extra_vars:
      gpu_fleet_plan_out: artifact

  - name: GPU fleet - apply
    description: Does what the approved plan holds. Use the account gpuops-fleet-rollouts, or an administrator's for values.
    playbook: converge.yml
    job_type: run
    timeout: -1  # none, since the window ends the job; 0 would inherit AWX's global limit
    extra_vars:
      gpu_fleet_plan_in: artifact
      gpu_fleet_start_within: 4h

workflow_job_templates:
  - name: GPU fleet - change
    ask_variables_on_launch: false  # a variable given at launch outranks an artifact, and so could replace the plan
    related:
      workflow_nodes:
        - identifier: plan
          unified_job_template: {type: job_template, name: GPU fleet - plan}
          related:
            success_nodes: [{identifier: approve}]

        - identifier: approve
          related:
            create_approval_template:
              name: Approve the GPU fleet's plan
              description: Read the summary at the end of the job "GPU fleet - plan".
              timeout: 259200  # three days; by default an approval never expires
            success_nodes: [{identifier: apply}]

        - identifier: apply
          unified_job_template: {type: job_template, name: GPU fleet - apply}
