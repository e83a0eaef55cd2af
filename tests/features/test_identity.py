import pytest

from tocsin.features import is_identity

GIVEAWAYS = """
id uid src_addr src_port sttl min_ttl timestamp stime difficulty src_scope label_encoded binary_label sublabel
attack_code target y category type verdict is_anomaly ground_truth threat src_ip_int ipsrc ip_dst src_ipaddr eth_src
frame_time frame_number flow_start time_stamp sa client bidirectional_first_seen_ms source_transport_port session
"""
MEASURES = "duration dst_port icmp_type dns_query_type dns_qclass dns_ttl_answer dst_host_count server_tcp_flags sload"


@pytest.mark.parametrize("column", GIVEAWAYS.split())
def test_a_column_that_gives_the_answer_away_is_no_feature(column):
    assert is_identity(column)


@pytest.mark.parametrize("column", MEASURES.split())
def test_a_measure_is_kept(column):
    assert not is_identity(column)
