---
# For Ubuntu with GRUB. These run on the node, over SSH.
- name: Make the good kernel the default
  become: true
  block:
    - name: Install it
      ansible.builtin.apt:
        name: linux-image-{{ good_kernel }}

    - name: Name it to GRUB
      ansible.builtin.copy:
        dest: /etc/default/grub.d/99-gpu-kernel.cfg
        content: |
          GRUB_DEFAULT="Advanced options for Ubuntu>Ubuntu, with Linux {{ good_kernel }}"
        mode: "0644"

    - name: Write GRUB's menu
      ansible.builtin.command: update-grub
      changed_when: true

    - name: Reboot
      ansible.builtin.reboot:
        test_command: test "$(uname -r)" = {{ good_kernel | quote }}
