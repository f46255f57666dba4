"""`vllm/NAME`: the prompts of `hf/`, answered by a vLLM server that egoqa starts and stops."""
