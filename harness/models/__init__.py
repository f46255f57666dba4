"""From `provider/name` to a model."""

from egoqa.harness.core.plugins import Registry

PROVIDERS = Registry(
    "provider",
    {
        "hf": "egoqa.harness.models.hf.provider:HuggingFace",
        "vllm": "egoqa.harness.models.vllm.provider:Vllm",
        "openai": "egoqa.harness.models.openai.provider:OpenAI",
        "ollama": "egoqa.harness.models.openai.provider:Ollama",
        "openrouter": "egoqa.harness.models.openai.provider:OpenRouter",
        "azure": "egoqa.harness.models.openai.provider:Azure",
        "anthropic": "egoqa.harness.models.anthropic.provider:Anthropic",
        "gemini": "egoqa.harness.models.gemini.provider:Gemini",
        "vertex": "egoqa.harness.models.gemini.provider:Vertex",
        "embed": "egoqa.harness.models.hf.embedding:Embedder",
        "metric": "egoqa.harness.models.metrics:TextMetric",
    },
)
