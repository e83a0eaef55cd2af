<!--
  Wazuh gives every Suricata alert level 3 (rule 86601). These rules give Tocsin's EVE alerts a level by severity.
  Copy this file to /var/ossec/etc/rules/ on the manager.
-->
<group name="ids,tocsin,">
  <rule id="119500" level="3">
    <if_sid>86601</if_sid>
    <field name="tocsin.severity">^low$</field>
    <description>Tocsin: $(tocsin.title)</description>
    <options>no_full_log</options>
  </rule>
  <rule id="119501" level="7">
    <if_sid>86601</if_sid>
    <field name="tocsin.severity">^medium$</field>
    <description>Tocsin: $(tocsin.title)</description>
    <options>no_full_log</options>
  </rule>
  <rule id="119502" level="10">
    <if_sid>86601</if_sid>
    <field name="tocsin.severity">^high$</field>
    <description>Tocsin: $(tocsin.title)</description>
    <options>no_full_log</options>
  </rule>
  <rule id="119503" level="13">
    <if_sid>86601</if_sid>
    <field name="tocsin.severity">^critical$</field>
    <description>Tocsin: $(tocsin.title)</description>
    <options>no_full_log</options>
  </rule>
</group>
