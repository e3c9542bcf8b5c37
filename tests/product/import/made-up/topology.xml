<system version="1">
  <cpu numaid="0">
    <pci busid="0000:01:00.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="0000:03:00.0" class="0x030200" link_speed="16 GT/s" link_width="16">
        <gpu dev="0" sm="80"><nvlink target="0000:04:00.0" count="12" tclass="0x030200"/></gpu>
      </pci>
      <pci busid="0000:04:00.0" class="0x030200" link_speed="16 GT/s" link_width="16">
        <gpu dev="1" sm="80"><nvlink target="0000:03:00.0" count="12" tclass="0x030200"/></gpu>
      </pci>
      <pci busid="0000:05:00.0" class="0x020700" link_speed="16 GT/s" link_width="16">
        <nic><net name="mlx5_0" speed="200000" gdr="1"/></nic>
      </pci>
    </pci>
  </cpu>
</system>
<graphs version="1">
  <graph pattern="4" nchannels="1" speedintra="20" speedinter="20" typeintra="NVL">
    <channel><net dev="0"/><gpu dev="0"/><gpu dev="1"/><net dev="0"/></channel>
  </graph>
</graphs>
