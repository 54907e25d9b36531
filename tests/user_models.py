"""Models as their users would write them, with no thought for tracing. Each comes with a function that builds it."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = None
        if stride != 1 or inputs != outputs:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        identity = x if self.downsample is None else self.downsample(x)
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.bn2(self.conv2(out))
        out += identity
        return self.relu(out)


class ResidualCNN(nn.Module):
    """For grey images of any size."""

    def __init__(self, classes=10):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.blocks = nn.Sequential(Block(8, 8), Block(8, 16, stride=2))
        self.pool = nn.AdaptiveAvgPool2d(2)
        self.fc = nn.Linear(64, classes)

    def forward(self, x):
        if x.dim() == 3:
            x = x.unsqueeze(1)
        x = self.pool(self.blocks(self.stem(x)))
        x = F.dropout(x.view(x.size(0), -1), 0.1, training=self.training)
        return self.fc(x)


class RowLSTM(nn.Module):
    """Reads a sample as a sequence along its last axis but one: an image row by row, or a window of readings."""

    def __init__(self, features=28, outputs=10, hidden=32):
        super().__init__()
        self.hidden = hidden
        self.lstm = nn.LSTM(features, hidden, batch_first=True)
        self.dropout = nn.Dropout(0.1)
        self.fc = nn.Linear(hidden, outputs)

    def forward(self, x):
        x = x.reshape(len(x), -1, x.shape[-1])
        h0 = torch.zeros(1, x.size(0), self.hidden, device=x.device)
        c0 = torch.zeros(1, x.size(0), self.hidden).to(x.device)
        out, _ = self.lstm(x, (h0, c0))
        return self.fc(self.dropout(out[:, -1, :]))


class TextGRU(nn.Module):
    def __init__(self, vocabulary=50, outputs=3):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 12, padding_idx=0)
        self.gru = nn.GRU(12, 10, num_layers=2, bidirectional=True, dropout=0.1)
        self.norm = nn.LayerNorm(40)
        self.out = nn.Linear(40, outputs)

    def forward(self, tokens):
        states, hidden = self.gru(self.embedding(tokens.t()))
        lengths = (tokens != 0).sum(dim=1)
        last = states.transpose(0, 1)[torch.arange(len(tokens)), lengths - 1]
        return self.out(self.norm(torch.cat((hidden[-2], hidden[-1], last), dim=1)))


class TextTransformer(nn.Module):
    def __init__(self, vocabulary=50, outputs=3, width=16):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        angles = torch.arange(64).unsqueeze(1) * torch.exp(torch.arange(0, width, 2) * -math.log(10000) / width)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], -1).flatten(1))
        layer = nn.TransformerEncoderLayer(width, 4, 32, dropout=0.1, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(width, outputs)

    def forward(self, tokens):
        padding = tokens == 0
        x = self.embedding(tokens) * math.sqrt(self.embedding.embedding_dim) + self.positions[: tokens.size(1)]
        x = self.encoder(x, src_key_padding_mask=padding)
        kept = (~padding).unsqueeze(-1).float()
        return self.head((x * kept).sum(1) / kept.sum(1).clamp(min=1))


class VisionTransformer(nn.Module):
    """With attention written out, a class token and learned positions."""

    def __init__(self, classes=10, width=12, heads=3):
        super().__init__()
        self.heads = heads
        self.patches = nn.Conv2d(1, width, kernel_size=7, stride=7)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, 17, width) / 10)
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], dim=1) + self.positions
        rows, length, width = x.shape
        q, k, v = self.qkv(self.norm(x)).view(rows, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        shares = (q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))).softmax(dim=-1)
        x = x + (shares @ v).transpose(1, 2).contiguous().view(rows, length, width)
        return F.log_softmax(self.head(x[:, 0]), dim=1)


class WideAndDeep(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.wide = nn.Linear(inputs, 1)
        self.deep = nn.Sequential(nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.SiLU(), nn.Linear(16, 1))

    def forward(self, x):
        return (self.wide(x) + self.deep(x)).squeeze(-1)


def residual_cnn(outputs):
    return ResidualCNN(outputs)


def lstm(input_shape, outputs):
    return RowLSTM(input_shape[-1], outputs)


def text_gru(outputs):
    return TextGRU(outputs=outputs)


def text_transformer(outputs):
    return TextTransformer(outputs=outputs)


def vision_transformer(outputs):
    return VisionTransformer(outputs)


def wide_and_deep(inputs):
    return WideAndDeep(inputs)
